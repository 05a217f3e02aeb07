"""Registering a run, reaching its hosts, and executing it here or in the background."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ae.console.display import Display
from ae.hosts.config import Config
from ae.hosts.doctor import require_health
from ae.hosts.requirements import TRAINING_PACKAGES
from ae.hosts.site import Site, open_site
from ae.running.queues import Executor, QueueOptions
from ae.running.sweep import ClusterQueue, site_on
from ae.tracking.detach import detach
from ae.tracking.registry import Journal, register
from launcher.base.cluster import format_rate


@dataclass(frozen=True)
class ActiveRun:
    """A registered run whose hosts have been reached."""

    site: Site
    display: Display
    journal: Journal

    def carry_out(
        self,
        queues: Sequence[ClusterQueue],
        detached: bool,
        num_failed: int = 0,
        options: QueueOptions | None = None,
    ) -> list[str]:
        """Run the queues, and return the errors of the runs that failed.

        If `detached`, hand the only queue to a coordinator instead, and return at once.
        `num_failed` counts the runs that failed before they were queued.
        """
        options = options or QueueOptions()
        if detached:
            (queue,) = queues
            with site_on(self.site, queue.cluster) as site:
                detach(site, queue.runs, options, num_failed, self.journal)
            run_id = self.journal.folder.name
            commands = (f"`halograph {word} {run_id}`" for word in ("status", "logs -f", "stop"))
            print(f"Detached. Use {', '.join(commands)}.")
            return []
        errors = []
        executor = Executor(options, self.display)
        for queue in queues:
            if not queue.runs:
                continue
            with site_on(self.site, queue.cluster) as site:
                if queue is not queues[0] or site is not self.site:
                    self.display.say(f"On {describe_site(site)}")
                errors += executor.execute_all(site, queue.runs)
        self.journal.end("failed" if num_failed or errors else "ok")
        return errors


@contextmanager
def start(
    run_id: str,
    command: str,
    config: Config,
    folder: Path,
    packages: Sequence[str] = TRAINING_PACKAGES,
    new_display: Callable[[Callable[[str], None]], Display] = Display,
) -> Iterator[ActiveRun]:
    """Register the run, reach every host, and pass the quick checks."""
    journal = register(run_id, command, folder)
    display = new_display(journal.append)
    with journal.recording_errors(), open_site(config) as site:
        require_health(site, display, packages)
        display.say(f"Run {run_id} on {describe_site(site)}")
        yield ActiveRun(site, display, journal)


def describe_site(site: Site) -> str:
    return describe(site.config, site.session.workers, site.session.transport.link)


def describe(config: Config, workers: Sequence[int | None], link: int | None) -> str:
    cluster = config.cluster
    counts = " + ".join(str(count or "one per GPU") for count in workers)
    if cluster.is_remote:
        return f"{', '.join(host.name for host in cluster.hosts)} (workers: {counts})"
    rate = f"emulated {format_rate(link)} links" if link else "unshaped links"
    return f"the sandbox (servers: {len(workers)}, workers: {counts}, {rate})"
