"""Agents behind a server with agents, sessions and runs: the flow that every such API shares."""
