"""Measures speed and memory. `python -m experiments.benchmarks --help` lists the benchmarks."""
