"""The plugins of cvkit's tutorial. Each module is one plugin."""
