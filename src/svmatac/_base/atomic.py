"""Atomic file writes that by default replace only an earlier output."""

import atexit
import os
import re
import shutil
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import mkdtemp

from .files.ownership import check_file_replaceable, record_output
from .files.termination import create_temporary_directory

_VALUE_ERROR_EXIT_CODE = 2
_FLUSH_INTERVAL_SECONDS = 0.2


def validate_output_path(path: str | os.PathLike[str], kind: str | None = None, *, overwrite: bool = False) -> Path:
    """Return the resolved ``path`` after checking that a file of ``kind`` (default: its suffix) can be written."""
    kind = kind or Path(path).suffix.lower()
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe, which a file would replace.")
    if not os.access(path.parent, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: the file or its directory is read-only.")
    if not overwrite:
        check_file_replaceable(path, kind)
    return path


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], kind: str | None = None, *, overwrite: bool = False
) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path``, with the same permissions, if the block raises no exception."""
    target = validate_output_path(path, kind, overwrite=overwrite)
    try:
        with create_temporary_directory(target.parent) as directory:
            temporary_path = directory / Path(path).name
            yield temporary_path
            _flush_file(temporary_path)  # A network file system may not report a full disk until fsync.
            if target.exists():
                with suppress(OSError, LookupError):
                    shutil.chown(temporary_path, group=target.stat().st_gid)
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
            record_output(target, kind or Path(path).suffix.lower())
    except OSError as error:
        message = f"Cannot write {target}: {error.strerror or error}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error


def _flush_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file)


def write_hdf5(write: Callable[[Path], object], path: Path) -> None:
    """Call ``write(path)`` in a child process, because HDF5 crashes the calling process after a failed write."""
    if not hasattr(os, "fork"):
        write(path)
        return
    read_fd, write_fd = os.pipe()
    # The child takes no lock that an idle thread of this process could hold.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child_pid = os.fork()
    if not child_pid:

        def exit_child(error: BaseException | None) -> None:
            with suppress(OSError):
                os.write(write_fd, str(error or "").encode(errors="replace"))
            os._exit(_VALUE_ERROR_EXIT_CODE if isinstance(error, ValueError) else error is not None)

        # h5py reports errors on closing a file through sys.excepthook.
        sys.excepthook = lambda _type, error, _traceback: exit_child(error)
        try:
            write(path)
        except BaseException as error:  # noqa: BLE001
            exit_child(error)
        exit_child(None)
    os.close(write_fd)
    try:
        with os.fdopen(read_fd, errors="replace") as pipe:
            # Flushing to disk while the child writes leaves little for the final fsync.
            while not wait([read_fd], _FLUSH_INTERVAL_SECONDS):
                with suppress(FileNotFoundError):
                    _flush_file(path)
            message = pipe.read()
    except BaseException:
        os.kill(child_pid, signal.SIGKILL)
        raise
    finally:
        exit_status = os.waitpid(child_pid, 0)[1]
    if os.waitstatus_to_exitcode(exit_status) == _VALUE_ERROR_EXIT_CODE:
        raise ValueError(message)
    if exit_status:
        errno_match = re.search(r"errno = (\d+)", message)
        raise OSError(
            os.strerror(int(errno_match[1])) if errno_match else message or "the disk or the memory may be full"
        )


@cache
def get_temporary_directory() -> Path:
    """Return a private directory that is removed at process exit, for caches whose default location is read-only."""
    directory = mkdtemp(prefix="svmatac-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
