"""Tasks: their model, loading and selection."""
