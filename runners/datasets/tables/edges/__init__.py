"""Reads a table of edges, and checks that it was read as its author meant."""
