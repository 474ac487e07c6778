"""Reads users' logs of head directions into `Trace`s, whatever their format and convention."""
