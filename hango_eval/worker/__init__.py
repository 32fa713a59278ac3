"""Running users' Python in a process of its own, so that nothing it does can stop the gate.

`inside` is that process. The other modules are the gate's side of it.
"""
