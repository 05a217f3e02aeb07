"""`python -m runners.verify_worker`: one rank of `halograph verify`."""

import os

from runners import events
from runners.comm.rendezvous import join, leave
from runners.exits import reporting_errors
from runners.job import JOB_VARIABLE, Job
from runners.verification import verify
from runners.worker import make_context


def main() -> None:
    context = make_context(Job.model_validate_json(os.environ[JOB_VARIABLE]), *join("verify"))
    verdict = verify(context)
    if context.topology.rank == 0:
        events.emit("verdict", verdict=verdict.model_dump())
    leave()


if __name__ == "__main__":
    with reporting_errors():
        main()
    os._exit(0)  # Unloading torch takes half a second.
