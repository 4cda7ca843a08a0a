"""Writing a file so that a reader, or a crash, sees all of it or none of it, and no other writer interferes."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

WRITER = "ADVBIAS_WRITER"  # Marks a kernel's scratch files, so that `advbias run` can remove what a kill leaves.
_MARKER_SECONDS = 300
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)  # As Lustre, NFS and SMB say it.


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path beside `path`, with its suffix, that replaces `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.environ.get(WRITER, '')}{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, scratch, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # A full disk's own error names no file.
    finally:
        with suppress(OSError):  # A read-only disk refuses this even if there is no such file.
            scratch.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Held by one process at a time.

    The system releases its own lock when the holder dies, so waiting for it is safe, even for hours. Where it has
    none, a marker file stands in. That can outlive its holder, so the wait for it is limited.
    """
    from filelock import FileLock, SoftFileLock, Timeout

    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            marker = path.with_name(f"{path.name}.held")
            try:
                held.enter_context(SoftFileLock(marker, timeout=_MARKER_SECONDS))
            except Timeout:
                raise TimeoutError(
                    f"{marker} has marked a lock for {_MARKER_SECONDS} s, on a file system without flock; "
                    "delete it if no other run is at work there, or use a folder that has flock"
                ) from None
        yield


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}); restore it or delete it") from error


def read_versioned(path: Path, newest: int, *fields: str) -> dict[str, Any]:
    """These fields of a JSON object whose `format` is at most `newest`."""
    content = read_json(path)
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > newest:
        raise ValueError(f"{path} has format {version}, from a newer advbias; upgrade, or write to another folder")
    if not isinstance(version, int) or not content.keys() >= set(fields):
        raise ValueError(f"{path} was not written by advbias; move it, or write to another folder")
    return {name: content[name] for name in fields}
