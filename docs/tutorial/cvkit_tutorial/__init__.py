"""The plugins of cvkit's tutorial."""
