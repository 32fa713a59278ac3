"""The statistics. They take and return numbers."""
