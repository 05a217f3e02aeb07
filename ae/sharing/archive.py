"""Writing a folder as a `.tar.gz` that says nothing of its owner or of where it lay."""

import tarfile
from pathlib import Path

from runners.base.files import atomic_writer, file_sha256


def put(path: Path, content: str | bytes) -> None:
    """Write a file of the bundle, and make its folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode(errors="surrogateescape")
    path.write_bytes(data)
    path.chmod(0o755 if data.startswith(b"#!") else 0o644)


def write_archive(folder: Path, out: Path) -> None:
    """Add checksums to `folder`, and pack its files under its name."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    checksums = folder / "SHA256SUMS"
    put(checksums, "".join(_checksum_line(folder, path) for path in files))
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(out) as file, tarfile.open(out.name, "w:gz", file) as archive:
        for path in (*files, checksums):
            archive.add(path, path.relative_to(folder.parent), filter=_anonymous)


def _checksum_line(folder: Path, path: Path) -> str:
    """Return a line for `sha256sum -c`, which starts with a backslash if the name is escaped."""
    name = path.relative_to(folder).as_posix()
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n")
    prefix = "" if escaped == name else "\\"
    return f"{prefix}{file_sha256(path)}  {escaped}\n"


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
