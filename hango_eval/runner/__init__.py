"""Running attempts: grading, scheduling, the journal and the local logs."""
