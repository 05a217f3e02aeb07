"""Link prediction: its objective, decoders, metrics, baselines and predictions."""
