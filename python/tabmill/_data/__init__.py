"""Converts the tables of Python libraries to the form that the engine reads.

`interop` reduces other libraries' objects to a few types, `tables` and `parts` describe those to
the extension, and `base` adds the target and the other special columns.
"""
