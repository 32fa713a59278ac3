"""The CI gate for AI agents."""
