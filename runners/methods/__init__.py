"""Training methods. They never import each other; what they share is in `base` and `batches`."""
