"""The benchmarks.  docs/testing.md says how they measure."""
