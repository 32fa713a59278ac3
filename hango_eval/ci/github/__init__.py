"""GitHub as a CI host: its events, artifacts, comments and the runner's files."""
