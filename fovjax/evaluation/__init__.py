"""Scoring: metrics, the windows that they are taken on, results and their intervals."""
