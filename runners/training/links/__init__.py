"""Evaluating link prediction, and applying its model to pairs."""
