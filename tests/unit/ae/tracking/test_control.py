"""Following a detached run, with an agent on this machine for its first host."""

from concurrent.futures import ThreadPoolExecutor, wait

from ae.hosts.config import Config
from ae.hosts.site import open_site
from ae.tracking import control
from ae.tracking.registry import Entry, Journal, RemoteFiles
from launcher.base.cluster import ClusterSpec
from launcher.sessions.copying import copy_file


def test_a_follower_does_not_remove_the_files_that_another_is_fetching(tmp_path, monkeypatch):
    there, out, journal = tmp_path / "host", tmp_path / "out", Journal(tmp_path / "runs/id")
    for path in (there / "journal/outcome", there / "results/rank0.log"):
        path.parent.mkdir(parents=True)
        path.write_text("stopped")
    cluster = ClusterSpec.local(ClusterSpec.sandbox(1, 1).hosts[0])
    remote = RemoteFiles(cluster=cluster, journal=f"{there}/journal", results=f"{there}/results")
    ended = {"pid": 2**22 + 1, "started": 0}
    journal.save(Entry(id="id", command="train", folder=out, machine="", remote=remote, **ended))
    overtaking = []

    def copy_late(*arguments):
        if not overtaking:
            overtaking.append(pool.submit(second.state))
            wait(overtaking, timeout=0.5)
        copy_file(*arguments)

    monkeypatch.setattr(control, "copy_file", copy_late)
    with open_site(Config(cluster)) as site, ThreadPoolExecutor(1) as pool:
        site.session.connect()
        first, second = control.Handle(journal, site), control.Handle(journal, site)
        assert first.state() == overtaking[0].result() == "stopped"
    assert (out / "rank0.log").read_text() == "stopped"
    assert not there.exists()
