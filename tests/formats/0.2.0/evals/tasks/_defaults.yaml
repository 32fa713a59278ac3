target: agent.py:answer
checks: [{kind: max_tokens, value: 5000}]
