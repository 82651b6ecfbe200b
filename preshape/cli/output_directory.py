"""The output directory: validated and locked before any work, and modified only where it holds preshape's files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from preshape.errors import InputError

SUMMARY_FILENAME = "summary.json"
_SUBDIRECTORIES = ("figures", "tables", "shapes")
_FILES = ("report.html", "model.nc", SUMMARY_FILENAME)


@dataclass(frozen=True)
class OutputDirectory:
    """Results go to ``path``; checkpoints and staged files stay in ``work_directory`` until all are complete."""

    path: Path

    @property
    def work_directory(self) -> Path:
        return self.path / ".preshape-unfinished"

    @property
    def _result_paths(self) -> list[Path]:
        return [self.path / name for name in (*_FILES, *_SUBDIRECTORIES)]

    def check_inputs(self, inputs: list[str]) -> None:
        """Raise if the results would replace one of the run's input paths, or be read as part of one."""
        for name in inputs:
            source = Path(os.path.realpath(os.path.expanduser(name)))
            if source.is_dir() and self.path.resolve().is_relative_to(source):
                raise InputError(f"results in {self.path} would be read as part of {name}; choose another --out.")
            if any(source.is_relative_to(path.resolve()) for path in (*self._result_paths, self.work_directory)):
                raise InputError(f"{name} is in a path that results are written to; choose another --out.")

    def check_existing_results(self, overwrite: bool) -> None:
        """Raise if results exist and ``overwrite`` is false."""
        for path in filter(Path.exists, self._result_paths):
            if path.is_dir() != (path.name in _SUBDIRECTORIES):
                raise InputError(f"{path} must {'not ' * path.is_dir()}be a directory; choose another --out.")
            if not overwrite and (path.is_file() or any(path.iterdir())):
                raise InputError(f"{path} already exists; choose another --out, or pass --overwrite.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and lock it exclusively; the operating system releases the lock of a killed process.

        Directories that this call created are removed on exit if they are empty.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; --out takes a directory.")
        created_directories = [path for path in (self.path, *self.path.parents) if not path.exists()]
        lock_path = self.path / ".preshape-lock"
        file_lock = FileLock(lock_path, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file_lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.path} is in use by another preshape run; wait for it to finish, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"{self.path} cannot be written: {error.strerror}.") from error
        try:
            yield
        finally:
            # Unlink before releasing: filelock rejects a lock on an unlinked file, so two runs can never both hold one.
            with suppress(OSError):
                lock_path.unlink()
            file_lock.release()
            with suppress(OSError):
                for path in created_directories:
                    path.rmdir()

    def commit_files(self, staging_directory: Path, names: list[str]) -> None:
        """Move the staged files in, and remove those of a previous run that would now be stale."""
        for name in self._list_previous_files().difference(names):
            (self.path / name).unlink(missing_ok=True)
            if PurePosixPath(name).parent.name in _SUBDIRECTORIES:
                with suppress(OSError):
                    (self.path / name).parent.rmdir()
        for name in names:
            (self.path / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).replace(self.path / name)

    def _list_previous_files(self) -> set[str]:
        try:
            summary = json.loads((self.path / SUMMARY_FILENAME).read_text("utf-8"))
            names = list(summary["files"]) if "preshape" in summary["versions"] else []
            results = [name for name in names if name in _FILES or str(PurePosixPath(name).parent) in _SUBDIRECTORIES]
            return {name for name in results if "\\" not in name and (self.path / name).is_file()}
        except OSError, ValueError, LookupError, TypeError:
            return set()
