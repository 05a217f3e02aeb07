"""What the tasks with a label per vertex share: their objective, evaluation and baselines."""
