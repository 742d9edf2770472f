"""Benchmarks and the latency simulation. `python -m benchmarks` runs them; see docs/performance.md."""
