"""Turns one viewer's log of head directions into a `Trace`, by the rules of playback."""
