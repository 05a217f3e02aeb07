"""Ways to reach a host. A transport only provides a byte pipe to a Python there."""
