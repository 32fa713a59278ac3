"""Language models over HTTP, for the judge and the chat target."""
