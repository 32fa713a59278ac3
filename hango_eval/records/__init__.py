"""The results file: its model, reading, writing and merging."""
