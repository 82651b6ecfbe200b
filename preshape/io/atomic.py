"""Atomic file replacement."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from preshape.errors import InputError


@contextmanager
def atomic_write(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` if the block raises no exception.

    Raises:
        InputError: ``path`` exists and ``overwrite`` is false, or it cannot be written.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    exists_error = InputError(f"{path} already exists; choose another path or enable overwrite.")
    temporary_path = target.parent / f".{uuid.uuid4().hex}{Path(path).suffix}"
    try:
        if target.exists() and not overwrite:
            raise exists_error
        temporary_path.touch(exist_ok=False)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if not overwrite:
                target.touch(exist_ok=False)  # fails if another process has created the file since the check
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except FileExistsError:
        raise exists_error from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error
