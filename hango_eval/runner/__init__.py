"""Making attempts: the plan, the step loop, grading, scheduling and replay."""
