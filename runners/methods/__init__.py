"""Training methods, a folder for each system. The interface is `base.Method`.

`granndis.flx` is a short example. A method that moves rows in a new way also subclasses `Block`, as
`vertex_cut` does. Its rules are in `runners.settings.rules`, which the launching side can import.
"""
