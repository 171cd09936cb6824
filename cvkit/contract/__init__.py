"""All that crosses a hook."""
