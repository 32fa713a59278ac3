"""A LangGraph server: an agent is an assistant, and a session is a thread."""
