"""Starting one of our modules on every worker, with a job for each host."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ae.console.display import Display
from ae.console.rank_output import Listener
from ae.hosts.site import Site
from ae.hosts.staging import Staged
from launcher.jobs.plan import LaunchPlan
from launcher.jobs.supervisor import supervise
from runners.base.errors import UserError
from runners.formats.job import Job
from runners.settings.spec import RunSpec


def ask_ranks(
    site: Site, question: str, spec: RunSpec, staged: Staged, display: Display, **fields: Any
) -> dict[str, Any]:
    """Run `runners.inquiry` on all workers, and return its answer. `fields` go into the job."""
    if spec.command:
        raise UserError("A command can only be run. Give a method instead.")
    listener = Listener(display)
    argv = ["runners.inquiry", question]
    plan = rank_plan(site, argv, spec, staged, site.session.workers, fields)
    if failure := supervise(site.session, plan, None, listener):
        raise UserError(listener.reported_error(failure) or str(failure))
    return dict(listener.latest["answer"]["answer"])


def rank_plan(
    site: Site,
    argv: Sequence[str],
    spec: RunSpec,
    staged: Staged,
    workers: Sequence[int],
    fields: dict[str, Any],
    program_outs: Sequence[str] = (),
) -> LaunchPlan:
    """`program_outs` has each host's folder for the files of a command."""
    fields = fields | {"in_sandbox": not site.is_remote}
    fields["stall_timeout"] = site.config.cluster.stall_timeout
    jobs = [
        Job(spec=spec, cache=server.cache, data=data, prepare_seconds=staged.seconds, **fields)
        for server, data in zip(site.session.servers, staged.data, strict=True)
    ]
    for host, out in enumerate(program_outs):
        program = {"program": staged.programs[host], "program_out": out}
        jobs[host] = jobs[host].model_copy(update=program)
    plan = site.plan(argv, [job.model_dump_json() for job in jobs], workers)
    runs_users_code = bool(spec.command or spec.method_source)
    return replace(plan, may_hang=runs_users_code, time_limit=spec.timeout)
