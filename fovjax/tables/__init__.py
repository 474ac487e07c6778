"""Reads users' tables of head directions into `Trace`s, whatever their format and columns.

`reader` takes the steps in turn: `sources` finds the tables, `formats` opens each, `layout` finds
its columns, `table` turns its rows into samples, and `collection` gathers those by viewing.
"""
