"""Writing a file so that it stays the file that it was, and so that a failure loses nothing."""

import errno
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

_OPEN_FILES = "/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/"  # Names of open descriptors.


def write_file(file: str | os.PathLike[str], content: bytes) -> None:
    path = Path(file)
    try:
        is_stream = path.exists() and not path.is_file()
        if is_stream or os.path.abspath(path).startswith(_OPEN_FILES):
            path.write_bytes(content)
        else:
            _write_regular(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _write_regular(path: Path, content: bytes) -> None:
    """A draft is renamed over the file, where that keeps its owner, group, mode and links."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if old is None:
            _write_draft(draft, content, None)
            os.replace(draft, path)
        elif not _replace(path, draft, content, old):
            _overwrite(path, content)
    finally:
        with suppress(OSError):
            draft.unlink()


def _replace(path: Path, draft: Path, content: bytes, old: os.stat_result) -> bool:
    """False if the file must be written in place. A whole draft then stays until that is done."""
    try:
        _write_draft(draft, content, path)
    except PermissionError:  # The folder is not ours to write, or the owner not ours to give.
        return False
    if old.st_nlink > 1:
        return False
    try:
        os.replace(draft, path)
    except OSError as error:
        if not (isinstance(error, PermissionError) or error.errno == errno.EBUSY):
            raise
        return False  # A file that is mounted by itself cannot be renamed over.
    return True


def _write_draft(draft: Path, content: bytes, like: Path | None) -> None:
    """It gets the owner, group, mode and access list of ``like`` before it holds anything."""
    mode = 0o666 if like is None else stat.S_IRUSR | stat.S_IWUSR
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        if like is not None:
            old, new = like.stat(), draft.stat()
            if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(like, draft)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _overwrite(path: Path, content: bytes) -> None:
    """The old content keeps its space on the disk until the end, so it can be put back."""
    old = path.read_bytes()
    try:
        with path.open("r+b") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
            stream.truncate()
    except BaseException:
        with suppress(OSError), path.open("r+b") as stream:
            stream.truncate(len(old))
            stream.write(old)
        raise
