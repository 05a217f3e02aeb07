"""Graphs as plain arrays: construction, neighbourhoods and partitioning. No torch."""
