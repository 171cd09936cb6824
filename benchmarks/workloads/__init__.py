"""Every module here is found by the harness, and registers its races with ``@workload``."""
