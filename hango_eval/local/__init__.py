"""A hango-compatible server over deepagents, in the extra `local`. Only `serve` and `demo` import it."""
