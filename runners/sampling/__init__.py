"""Compiled samplers. Every draw is keyed by vertex, so none depends on who makes it."""
