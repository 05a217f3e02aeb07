"""Graphs from tables of nodes and edges. Only `files` and `columns` are quick to import."""
