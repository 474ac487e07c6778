"""Scores models on test sets.

`forecasting` makes a stream of forecasts from a model or a file. `scorers` compute the `metrics` of
each batch, and `tally` sums them by video into `scores`. The `results`, their `intervals` and all
tables are made from those sums. `evaluator` drives these steps.
"""
