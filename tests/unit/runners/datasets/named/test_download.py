import shutil
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.graphs import random_graph, write_ogb

from runners.base.errors import UserError
from runners.datasets.named.catalog import Remote
from runners.datasets.named.download import download_dataset
from runners.datasets.sources import find_source


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = server.folder / self.path.lstrip("/")
        if server.answers:
            status, headers, body = server.answers.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            return
        if not path.is_file():
            self.send_error(404)
            return
        asked = self.headers.get("Range") if server.resumes else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        server.starts.append(start)
        data = path.read_bytes()[start:]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: server.cuts.pop(0)] if server.cuts else data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.resumes, server.cuts, server.starts = (
            tmp_path / "served",
            True,
            [],
            [],
        )
        server.answers = []
        write_ogb(tmp_path / "source/arxiv", random_graph(3000))
        shutil.make_archive(server.folder / "arxiv", "zip", tmp_path / "source")
        monkeypatch.setenv("HALOGRAPH_MIRROR", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setenv("HALOGRAPH_SKIP_CHECKSUM", "1")


@pytest.mark.parametrize("resumes", [True, False])
def test_a_dropped_download_goes_on_and_happens_once(server, unchecked, tmp_path, capsys, resumes):
    server.cuts, server.resumes = [2**17], resumes
    for _ in range(2):
        assert len(find_source("arxiv", tmp_path / "data").read().labels) == 3000
    assert server.starts == [0, 2**17 if resumes else 0]
    assert "Downloading arxiv.zip" in capsys.readouterr().out


def test_a_later_run_resumes_what_an_earlier_one_gave_up(server, unchecked, tmp_path):
    server.cuts = [2**16, 0, 0, 0]
    with pytest.raises(UserError, match="Run again to resume"):
        find_source("ogbn-arxiv", tmp_path / "data")
    assert not (tmp_path / "data/ogbn_arxiv").exists()
    find_source("ogbn-arxiv", tmp_path / "data")
    assert server.starts[-1] == 2**16


def test_a_busy_server_is_given_the_time_that_it_asks_for(server, unchecked, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    asked = [(429, "7"), (503, formatdate(time.time() + 100, usegmt=True)), (503, "soon")]
    server.answers = [(status, {"Retry-After": text}, b"") for status, text in asked]
    assert len(find_source("arxiv", tmp_path / "data").read().labels) == 3000
    assert waits == [7, pytest.approx(95, abs=5), 2]
    for answers in ([(429, {"Retry-After": "7200"}, b"")], [(503, {}, b"")] * 8):
        server.answers = answers
        with pytest.raises(UserError, match="it is busy, try in"):
            find_source("arxiv", tmp_path / "other")
        assert not answers and max(waits) <= 100


def test_a_web_page_is_not_kept_for_the_file(server, unchecked, tmp_path):
    page = b"\n<!DOCTYPE html><title>Log in</title>"
    server.answers = [(200, {"Content-Type": "text/html"}, page)]
    with pytest.raises(UserError, match="a web page came in its place"):
        find_source("arxiv", tmp_path / "data")
    assert len(find_source("arxiv", tmp_path / "data").read().labels) == 3000


def test_a_wrong_file_is_refused_until_the_user_accepts_it(server, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"bytes, not 83,058,288.*HALOGRAPH_SKIP_CHECKSUM=1"):
        find_source("ogbn-arxiv", tmp_path / "data")
    with pytest.raises(UserError, match="has SHA-256"):
        download_dataset((Remote("http://127.0.0.1:9/arxiv.zip"),), tmp_path / "other")
    monkeypatch.setenv("HALOGRAPH_SKIP_CHECKSUM", "1")
    assert len(find_source("ogbn-arxiv", tmp_path / "data").read().labels) == 3000
    assert server.starts == [0, 0]


def test_a_missing_file_says_where_to_put_the_data(server, tmp_path):
    with pytest.raises(UserError, match=r"reddit\.zip \(404\).*data/reddit"):
        find_source("reddit", tmp_path / "data")


def test_the_real_cora_passes_its_checksums(server, real_data, tmp_path):
    server.folder = real_data / "cora"
    assert len(find_source("cora", tmp_path / "data").read().labels) == 2708


def test_an_archive_stays_inside_its_folder(server, unchecked, tmp_path):
    with zipfile.ZipFile(server.folder / "arxiv.zip", "w") as archive:
        for name in ("../../../climbed", str(tmp_path / "absolute")):
            archive.writestr(name, "x")
    download_dataset((Remote("http://127.0.0.1:9/arxiv.zip"),), tmp_path / "data/inside")
    written = [*tmp_path.rglob("climbed"), *tmp_path.rglob("absolute")]
    assert [path.is_relative_to(tmp_path / "data/inside") for path in written] == [True, True]


def test_an_archive_that_unpacks_past_the_disk_is_refused(server, unchecked, tmp_path):
    with zipfile.ZipFile(server.folder / "arxiv.zip", "w") as archive:
        archive.writestr("large", "x")
        archive.getinfo("large").file_size = 2**60
    with pytest.raises(UserError, match="unpacks to 1,152,921,504,606,846,976 bytes"):
        find_source("arxiv", tmp_path / "data")
