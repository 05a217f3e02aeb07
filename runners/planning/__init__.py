"""Forecasts of each method's traffic, memory and time, and the choice that `auto` makes."""
