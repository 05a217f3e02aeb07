"""From a name or a path to plain arrays in the cache. No torch."""
