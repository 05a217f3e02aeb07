"""`python -m runners.datasets`: prepare a job's data before its ranks start, and report where.

With server numbers as arguments, it also writes shards with those servers' feature rows.
"""

import os
import sys
from pathlib import Path

from runners.base import events
from runners.base.cache import Cache
from runners.base.events import JOB_VARIABLE
from runners.base.exits import reporting_errors
from runners.datasets.prepare import cut_features, prepare
from runners.formats.encoding import Encoding
from runners.formats.job import Job


def main() -> None:
    job = Job.model_validate_json(os.environ[JOB_VARIABLE])
    cache = Cache(job.cache)
    trained = None
    if job.encoding:
        trained = Encoding.model_validate_json(Path(job.encoding).read_bytes())
    data = prepare(job.spec, job.workers, cache, job.for_training, trained, job.trained_on)
    shards = {
        server: cut_features(data, job.spec, job.workers, int(server), cache)
        for server in sys.argv[1:]
    }
    events.emit("prepared", data=data.model_dump(), shards=shards)


if __name__ == "__main__":
    with reporting_errors():
        main()
    os._exit(0)  # All is written and flushed, and unloading the libraries takes long.
