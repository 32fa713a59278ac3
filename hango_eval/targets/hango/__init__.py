"""hango, and any server that an API profile can describe."""
