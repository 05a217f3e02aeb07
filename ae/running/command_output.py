"""The folders that `HALOGRAPH_OUT` names on each host, and bringing their files back."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ae.hosts.site import Site
from launcher.sessions.copying import HostPath, copy_file, is_shared
from runners.formats.run_folder import COMMAND_OUTPUT
from runners.settings.spec import RunSpec


@contextmanager
def output_folders(site: Site, spec: RunSpec, run_folder: Path) -> Iterator[list[str]]:
    """Yield each host's folder for a command's files, and fetch them afterwards, also if it failed.

    A host that cannot see `run_folder` gets a new folder, so no earlier attempt's file is in it.
    """
    if not spec.command:
        yield []
        return
    here = site.here(run_folder.absolute())
    servers = site.session.servers
    away = {
        index: HostPath(server.agent, server.cache) / "out" / secrets.token_hex(8)
        for index, server in enumerate(servers)
        if site.is_remote and not is_shared(here, server.agent)
    }
    output = here / COMMAND_OUTPUT
    yield [away.get(index, output).path for index in range(len(servers))]
    for index, folder in away.items():
        if folder.agent.loss:  # A lost host keeps its files, and the run's failure says so.
            continue
        target = output / f"server-{index}" if index else output
        for name, size in folder.sizes().items():
            copy_file(folder / name, target / name, size)
        folder.remove()
