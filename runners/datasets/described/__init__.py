"""Typed graphs in tables: those that a `graph.toml` describes, and two with columns on edges."""
