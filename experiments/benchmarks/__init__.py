"""Measures speed and memory. `python -m experiments.benchmarks --help` lists the parts.

A part is a function that takes a `Bench` and yields rows of `bench.csv`. Its docstring is its line
in `--help`. It computes nothing in JAX itself, but hands a function of its own module to
`Bench.measure`, which calls that in a new process.
"""
