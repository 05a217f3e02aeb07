"""Everything that trains. Internal: the public names are in `halograph`."""

__version__ = "0.1.0"
