"""An interrupted command resumes from its checkpoints, with its original seed."""

import hashlib
import json
import secrets
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from preshape import __version__
from preshape.cli.output_directory import OutputDirectory
from preshape.errors import InputError
from preshape.io import Dataset
from preshape.serialization.checkpoint import CHECKPOINT_VERSION

_OPTIONS_NOT_FINGERPRINTED = ("seed", "json", "overwrite", "out", "file", "table")
_VERSION = [CHECKPOINT_VERSION, __version__]


@contextmanager
def resume_or_start(output: OutputDirectory, options: Namespace, data: Dataset) -> Iterator[int]:
    """Yield the run's seed. The work directory is removed on success, or on an input error before any checkpoint."""
    directory, fingerprint = output.work_directory, _compute_fingerprint(options, data)
    previous_fingerprint, seed = _read_manifest(directory / "run.json")
    if previous_fingerprint == fingerprint and options.seed in (None, seed):
        print(f"Resuming the unfinished run in {output.path} (seed {seed}).", file=sys.stderr)
    elif previous_fingerprint and _has_checkpoints(directory) and not options.overwrite:
        cause = "holds an unfinished run with other data or options"
        raise InputError(f"{output.path} {cause}; repeat that command, choose another --out, or pass --overwrite.")
    else:
        seed = secrets.randbelow(10**6) if options.seed is None else options.seed
        manifest = {"version": _VERSION, "fingerprint": fingerprint, "seed": seed}
        shutil.rmtree(directory, ignore_errors=True)
        try:
            directory.mkdir()
            (directory / "run.json").write_text(json.dumps(manifest))
        except OSError as error:
            raise InputError(f"{output.path} cannot be written: {error.strerror}.") from error
    try:
        yield seed
    except InputError:
        if not _has_checkpoints(directory):
            shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory, ignore_errors=True)


def _has_checkpoints(directory: Path) -> bool:
    return any(directory.glob("*.nc"))


def _read_manifest(path: Path) -> tuple[str | None, int]:
    """The unfinished run's fingerprint and seed; the first is None if the file is absent, corrupt or outdated."""
    try:
        manifest = json.loads(path.read_text())
        return manifest["fingerprint"] if manifest["version"] == _VERSION else None, int(manifest["seed"])
    except OSError, ValueError, TypeError, KeyError:
        return None, 0


def _compute_fingerprint(options: Namespace, data: Dataset) -> str:
    settings = sorted(item for item in vars(options).items() if item[0] not in _OPTIONS_NOT_FINGERPRINTED)
    groups = None if data.groups is None else list(data.groups)
    digest = hashlib.sha256(repr((settings, data.names, groups, data.covariates.to_csv())).encode())
    tables = (x for x in (data.sliders, data.surface_sliders, *(data.tree or ())[:2]) if isinstance(x, np.ndarray))
    for array in (*data.points, *(data.faces or ()), *tables):
        digest.update(array.tobytes())
    return digest.hexdigest()
