"""Serves forecasts to a player, from traces in Python or from arrays through StableHLO."""
