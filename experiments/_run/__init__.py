"""The stages of an experiment, and the workdir that they share."""
