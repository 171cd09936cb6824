"""One call, from start to end."""
