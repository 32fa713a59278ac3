"""Answering a tool call at the gateway, so that the real tool never runs.

The handler (handler.py) holds each reply of the model's, and gives its calls to the stubs (choice.py).

1. A reply with no stubbed call goes to the agent unchanged.
2. If all its calls are stubbed, the model is asked again with their results, and the agent sees none of it.
3. If only some are, the agent gets the reply without them.
4. What the agent did not see is put back into its later requests (history.py).

Where none of that can be done, the call is refused and the run stops (target.py).
"""
