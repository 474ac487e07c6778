"""Speed and memory, measured. `python -m experiments.benchmarks --help` lists the parts."""
