"""What is learnt. A task owns its examples, its loss and its evaluator: see `base`."""
