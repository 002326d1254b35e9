"""What the benchmarks share: data, timing, load generation and reports."""
