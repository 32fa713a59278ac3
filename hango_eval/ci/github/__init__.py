"""Everything that the action knows about GitHub: events, artifacts, comments and the runner's files."""
