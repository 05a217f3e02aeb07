"""`python -m runners.plan_worker`: one rank of `halograph plan`.

A job that names its `workers` describes a cluster, and a single process answers for all of it.
"""

import os

from runners import events
from runners.comm.rendezvous import join, leave
from runners.exits import reporting_errors
from runners.job import JOB_VARIABLE, Job
from runners.memory import keep_freed_memory
from runners.planning.choice import compare
from runners.planning.planner import Planner
from runners.trainer import model_on_device
from runners.variants import variant
from runners.worker import make_context


def main() -> None:
    job = Job.model_validate_json(os.environ[JOB_VARIABLE])
    keep_freed_memory()
    auto = job.model_copy(update={"spec": variant(job.spec, {"method": "auto"})})
    context = make_context(auto, *join("plan"))
    rate = job.environment.get("link_bits_per_second")
    described = (job.workers, rate) if job.workers and isinstance(rate, int) else None
    plan = compare(Planner(context, model_on_device(context), described), job.spec)
    if context.topology.rank == 0:
        events.emit("plan", plan=plan.model_dump())
    leave()


if __name__ == "__main__":
    with reporting_errors():
        main()
    os._exit(0)  # All is written and flushed, and unloading torch takes long.
