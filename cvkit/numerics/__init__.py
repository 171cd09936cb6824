"""Kernels on plain arrays, shared by every fast path."""
