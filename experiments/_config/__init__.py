"""How a config's name and flags become checked settings."""
