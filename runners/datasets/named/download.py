"""Downloads a dataset without prompting, resumes where it stopped, and verifies the files."""

import os
import re
import shutil
import time
import zipfile
from http import HTTPStatus
from itertools import chain
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from runners.base import events
from runners.base.errors import UserError
from runners.base.files import file_sha256
from runners.base.locks import building
from runners.datasets.base.limits import require_disk
from runners.datasets.base.raw import reading
from runners.datasets.named.catalog import Remote

MIRROR_VARIABLE = "HALOGRAPH_MIRROR"
SKIP_CHECKSUM_VARIABLE = "HALOGRAPH_SKIP_CHECKSUM"

_ATTEMPTS_WITHOUT_PROGRESS = 3
_ATTEMPTS_WHILE_BUSY = 8
_MAX_WAIT_SECONDS = 600
_TIMEOUT_SECONDS = 30
_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<")  # No dataset's file starts with <.


class _WebPageError(Exception):
    pass


def download_dataset(remotes: tuple[Remote, ...], folder: Path) -> None:
    """Fetch and unpack `remotes`. `folder` appears only when it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = folder.with_name(f".{folder.name}.download")
    with building(folder):
        if folder.exists():
            return
        staging.mkdir(exist_ok=True)
        files = [_fetch(remote, staging, folder) for remote in remotes]
        if files[0].suffix != ".zip":
            staging.rename(folder)
            return
        _unpack(files[0], staging / "unpacked").rename(folder)
        shutil.rmtree(staging)


def _fetch(remote: Remote, staging: Path, destination: Path) -> Path:
    """Download into `staging`, continuing from what an earlier attempt left there."""
    target = staging / remote.name
    if not target.exists():
        mirror = os.environ.get(MIRROR_VARIABLE)
        url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
        partial = staging / f"{remote.name}.partial"
        partial.touch()
        _fetch_with_retries(url, partial, destination)
        partial.rename(target)
    _verify(remote, target)
    return target


def _fetch_with_retries(url: str, partial: Path, destination: Path) -> None:
    def refusal(reason: object) -> UserError:
        return UserError(
            f"Cannot download {url} ({reason}). Run again to resume, set {MIRROR_VARIABLE} to a "
            f"server that has the file, or put the dataset's files in {destination} yourself."
        )

    failures, most = 0, partial.stat().st_size
    while True:
        try:
            return _fetch_rest(url, partial)
        except _WebPageError:
            raise refusal("a web page came in its place, as from a proxy or a login") from None
        except requests.RequestException as error:
            size = partial.stat().st_size
            failures = 0 if size > most else failures + 1
            most = max(most, size)
            response = error.response
            status = None if response is None else response.status_code
            if response is not None and status in _BUSY:
                seconds = _seconds_asked(response, otherwise=2**failures / 4)
                if seconds > _MAX_WAIT_SECONDS or failures >= _ATTEMPTS_WHILE_BUSY:
                    raise refusal(f"{status}: it is busy, try in {seconds:,.0f} s") from None
                events.note(f"The server is busy ({status}): trying again in {seconds:.0f} s")
                time.sleep(seconds)
            elif failures >= _ATTEMPTS_WITHOUT_PROGRESS or (
                status is not None and status < HTTPStatus.INTERNAL_SERVER_ERROR
            ):
                raise refusal(status or type(error).__name__) from None
            else:
                time.sleep(0.5 * failures)


def _seconds_asked(response: requests.Response, otherwise: float) -> float:
    """Return the wait that `Retry-After` asks for, in seconds or as a date, or `otherwise`."""
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except InvalidHeader:
        return otherwise


def _fetch_rest(url: str, partial: Path) -> None:
    done = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"}
    if done:
        headers["Range"] = f"bytes={done}-"
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to fetch; verification decides whether that is true.
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            done = 0
        chunks = response.iter_content(1 << 16)
        first = next(chunks, b"")
        if not done and _WEB_PAGE.match(first):
            raise _WebPageError
        length = response.headers.get("Content-Length")
        require_disk(int(length or 0), partial.parent, f"{partial.stem} takes another")
        total = done + int(length) if length else None
        progress = events.Progress(partial.stem, total, is_download=True)
        with partial.open("ab" if done else "wb") as file:
            for chunk in chain([first], chunks):
                done += file.write(chunk)
                progress.update(done)


def _verify(remote: Remote, file: Path) -> None:
    if os.environ.get(SKIP_CHECKSUM_VARIABLE, "0") not in ("", "0"):
        return
    if remote.size not in (None, file.stat().st_size):
        mismatch = f"has {file.stat().st_size:,} bytes, not {remote.size:,}"
    elif remote.sha256 and (found := file_sha256(file)) != remote.sha256:
        mismatch = f"has SHA-256 {found}, not {remote.sha256}"
    else:
        return
    raise UserError(
        f"{file} {mismatch}. Delete it to download it again, or, if its publisher has changed "
        f"it, set {SKIP_CHECKSUM_VARIABLE}=1 to accept it."
    )


def _unpack(archive: Path, folder: Path) -> Path:
    """Unpack, and return the folder of the content. `zipfile` never writes outside `folder`."""
    events.note(f"Unpacking {archive.name}")
    shutil.rmtree(folder, ignore_errors=True)
    with reading(archive), zipfile.ZipFile(archive) as members:
        needed = sum(member.file_size for member in members.infolist())
        require_disk(needed, archive.parent, f"{archive} unpacks to")
        members.extractall(folder)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
