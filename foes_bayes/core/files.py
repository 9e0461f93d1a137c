"""Atomic file writes."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

type FilePath = str | os.PathLike[str]


def check_directory_writable(directory: Path) -> None:
    """Create ``directory`` if needed, and raise `InputError` unless a file can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write to the directory {directory}: {error.strerror}.") from None


def check_writable(path: FilePath, overwrite: bool) -> Path:
    """Reject a path that holds an earlier result or is not writable. Call this before a long computation."""
    target_path = Path(path).expanduser()
    if target_path.is_dir():
        raise InputError(f"{target_path} is a directory. Give a file name.")
    if target_path.exists() and not overwrite:
        raise InputError(f"{target_path} exists. Choose another name, or ask to overwrite it.")
    target_path = target_path.resolve()
    check_directory_writable(target_path.parent)
    return target_path


@contextmanager
def write_atomically(path: FilePath, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, and move it into place once the block has succeeded."""
    target_path = check_writable(path, overwrite)
    temporary_path = target_path.with_name(f".{secrets.token_hex(6)}{target_path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        check_writable(target_path, overwrite)  # another process may have written it meanwhile
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
