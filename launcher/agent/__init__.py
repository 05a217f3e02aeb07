"""What runs on each host.

These modules are sent over the connection as source, so a host needs nothing installed but
Python 3.8 or later. They use the standard library and relative imports only.
"""
