"""A trainer in the test's own process, as a cluster of one."""

from dataclasses import replace

from runners.comm.rendezvous import join
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.training.validation import lay_out_evaluation
from runners.worker import make_context


def make_trainer(folder, memory_budget=10**12, **settings):
    spec = make_spec(
        **{"dtype": "float64", "n_hidden": 8, "threads": 1, "device": "cpu"} | settings
    )
    context = make_context(Job(spec=spec), *join("alone", spec.device))
    return set_up_trainer(replace(context, memory_budget=memory_budget), RunFiles(folder))


def evaluated(trainer):
    """Return the task's evaluator of all vertices, and the model's outputs for it."""
    view = trainer.method.context.dataset.evaluation_views[1]
    evaluator, inference = lay_out_evaluation(trainer.method, view)
    return evaluator, inference.outputs()
