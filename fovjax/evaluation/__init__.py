"""Scoring, and all that is built from the scores: tables, figures and the report."""
