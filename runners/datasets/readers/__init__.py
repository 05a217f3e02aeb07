"""One reader for each file format of graphs, other than tables.

To add a format, write a module here with two functions, and give it a line in `_FORMATS` of
`runners.datasets.sources`. `find(path)` returns the format's files, or None if `path` is not in
that format. `read(files)` returns a `RawGraph`, which the caller checks and caches. A format
that `has_weights` also gets the user's flags, as `Chosen`.
"""
