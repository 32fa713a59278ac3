"""The entrance for other processes: commands, and the children that a Python agent starts.

`launches` gives each process the variables that lead its requests here, and `server` takes those requests.
It answers as a model's host with the certificates of `authority`, and `forwarding` sends each request on.
`retreats` notices when any of this has broken an agent.
"""
