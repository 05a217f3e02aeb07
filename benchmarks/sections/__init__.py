"""The sections of docs/measurements.md.

A section is a module NAME.py with a `SECTION`, and any files NAME_*. It imports no other section.
"""
