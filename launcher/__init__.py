"""Starting and supervising processes on a cluster. Internal; it knows nothing of training."""
