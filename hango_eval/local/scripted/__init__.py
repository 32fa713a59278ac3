"""A model made of rules, so that the server works with no key. It keeps nothing between calls."""
