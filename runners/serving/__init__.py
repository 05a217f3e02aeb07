"""Using a trained model without workers: in the caller's process, or exported."""
