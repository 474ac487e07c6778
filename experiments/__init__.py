"""Experiments: configs, and the launcher that trains, scores, reports and exports."""
