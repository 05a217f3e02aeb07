"""The pairs of link prediction: which edges are held out, and their negatives.

Edges are held out before the graph is stored, so no partition or degree feature knows of them.
"""
