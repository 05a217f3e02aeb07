"""All-reducing the weights' gradients in buckets, while backward is still running."""
