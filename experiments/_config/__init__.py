"""Turns a config's name and command-line flags into checked settings."""
