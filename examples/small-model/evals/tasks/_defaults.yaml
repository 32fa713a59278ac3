target: agent.py:agent
