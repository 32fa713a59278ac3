"""The gate as a CI job. `job` is the same on every host; `github` is the one host so far."""
