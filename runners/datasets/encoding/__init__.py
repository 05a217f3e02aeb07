"""Turns the parsed columns of a table into features, fitted on the vertices that training reads."""
