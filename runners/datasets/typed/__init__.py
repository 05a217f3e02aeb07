"""Graphs with types of vertices and edges, or with features or labels on edges."""
