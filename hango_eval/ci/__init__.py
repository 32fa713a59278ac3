"""The gate as a CI job."""
