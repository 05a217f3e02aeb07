"""`python -m runners.inquiry plan|verify`: one rank of a command that only wants an answer."""

import os
import sys

from runners.base import events
from runners.base.events import JOB_VARIABLE
from runners.base.exits import reporting_errors
from runners.comm.rendezvous import leave
from runners.context import Context
from runners.formats.forecasts import Plan
from runners.formats.job import Job
from runners.planning.choice import compare
from runners.planning.planner import Planner
from runners.settings.variants import variant
from runners.tasks.table import task_for
from runners.training.setup import model_on_device
from runners.training.verification import verify
from runners.worker import join_job, make_context


def main(question: str) -> None:
    job = Job.model_validate_json(os.environ[JOB_VARIABLE])
    joining = job
    if job.workers and job.spec.device == "cuda":  # Described GPUs need not be at hand.
        joining = job.model_copy(update={"spec": job.spec.model_copy(update={"device": None})})
    topology, workers = join_job(joining, question)
    if question == "plan":
        auto = job.model_copy(update={"spec": variant(job.spec, {"method": "auto"})})
        answer = _plan(job, make_context(auto, topology, workers)).model_dump()
    else:
        answer = verify(make_context(job, topology, workers)).model_dump()
    if topology.rank == 0:
        events.emit("answer", answer=answer)
    leave()


def _plan(job: Job, context: Context) -> Plan:
    """A job that names its `workers` describes a cluster, and one process answers for all of it."""
    rate = job.environment.get("link_bits_per_second")
    described = (job.workers, rate) if job.workers and isinstance(rate, int) else None
    task = task_for(context)
    return compare(Planner(task, model_on_device(task), described), job.spec)


if __name__ == "__main__":
    with reporting_errors():
        main(sys.argv[1])
    os._exit(0)  # All is written and flushed, and unloading torch takes half a second.
