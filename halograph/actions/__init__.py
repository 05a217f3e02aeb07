"""What the commands and the Python functions both do: train, predict and plan.

A run's flags become a spec (`runners.settings`), and its cluster a site (`ae.hosts.site`). One
process prepares the graph (`runners.datasets`), and hosts get what they lack (`ae.hosts.staging`).
`ae.running.execution` then has `launcher.jobs` fork the workers. Each builds its task, model and
method (`runners.training.setup`) and trains, and rank 0 writes the record.
"""
