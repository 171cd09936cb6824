"""The coverage of intervals, by simulation. Run ``python -m benchmarks.coverage --help``."""
