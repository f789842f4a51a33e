"""Timings of k210-host, beside its peers where there are any. Run `python -m benchmarks`."""
