"""Versioned checkpoints, for fits and for the finished stages of commands."""

import mmap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from preshape import __version__
from preshape.errors import InputError
from preshape.serialization import read_state, write_state

# Checkpoints are never migrated. Increment this when their content changes within a release.
CHECKPOINT_VERSION = 2
# The first bytes of the file, so that it is recognized even when HDF5 cannot open it.
_SIGNATURE = b"\x89preshape checkpoint\n"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_VERSION_1_DESCRIPTION = b'["dict", ["list", "fingerprint", "seed", "run", "draws"]'


def is_checkpoint(path: Path) -> bool:
    """Whether ``path`` is a checkpoint of any version, intact or not. An empty file counts as a truncated one."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        header = stream.read(len(_SIGNATURE))
        if not header.startswith(_HDF5_SIGNATURE):
            return _SIGNATURE.startswith(header)
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(_VERSION_1_DESCRIPTION) >= 0


@dataclass
class Checkpoint:
    """A file from which interrupted work resumes. A file that is not a checkpoint is never overwritten or deleted.

    Attributes:
        path: The file, or None to disable checkpointing.
        fingerprint: A digest of the data and settings that the stored state depends on.
    """

    path: Path | None
    fingerprint: str

    def __post_init__(self) -> None:
        self.path = self.path and self.path.expanduser()

    def read(self) -> Any:
        """The stored state, or None if the checkpoint is absent, truncated, corrupt or of another version."""
        if self.path is None or not self._check_existing_file(self.path):
            return None
        try:
            content = read_state(self.path)
        except InputError:
            return None
        if not isinstance(content, dict) or content.get("version") != (CHECKPOINT_VERSION, __version__):
            return None
        if content["fingerprint"] != self.fingerprint:
            raise InputError(
                f"{self.path} is not a checkpoint of these data and settings; delete it or name another file"
            )
        return content["state"]

    def write(self, state: Any) -> None:
        """Replace the stored state atomically."""
        if self.path is not None:
            self._check_existing_file(self.path)
            content = {"version": (CHECKPOINT_VERSION, __version__), "fingerprint": self.fingerprint, "state": state}
            write_state(self.path, content, overwrite=True, header=_SIGNATURE)

    def discard(self) -> None:
        """Delete the file, if it is a checkpoint."""
        if self.path is not None and is_checkpoint(self.path):
            self.path.unlink(missing_ok=True)

    @staticmethod
    def _check_existing_file(path: Path) -> bool:
        """Return whether ``path`` exists; raise if it does and is not a checkpoint."""
        if (exists := path.exists()) and not is_checkpoint(path):
            raise InputError(f"{path} exists and is not a checkpoint; pass another path as checkpoint=")
        return exists
