"""Users' logs of head directions: the `Trace`, its conventions, and the reading of tables."""
