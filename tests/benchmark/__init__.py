"""Benchmarks Myrmex against baselines on the same cores. docs/benchmark.md gives the method."""
