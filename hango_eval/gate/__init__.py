"""Comparison, evidence and verdict. Nothing here does I/O."""
