"""Observing, recording and replaying an agent's calls to its model."""
