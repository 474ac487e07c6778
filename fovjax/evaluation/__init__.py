"""Scores models on test sets.

`evaluator` has `forecasting` make a stream of forecasts, from a model or a file, and `scorers` take
the `metrics` of each batch. A `tally` adds them up by video into `scores`, of which the `results`,
their `intervals` and all tables are made.
"""
