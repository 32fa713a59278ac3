"""Plumbing that every layer uses. Nothing here knows about tasks or results."""
