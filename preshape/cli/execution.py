"""Runs a command: locks the output directory, reads the data, resumes, and writes the results."""

import os
import shlex
import sys
import warnings
from argparse import Namespace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import jax
import platformdirs

from preshape import __version__
from preshape.cli.output_directory import OutputDirectory
from preshape.cli.output_writer import format_terminal_output, write_results
from preshape.cli.parser import ANALYSES
from preshape.cli.resuming import resume_or_start
from preshape.cli.run import Run, read_specimens

_INPUT_OPTIONS = (
    "file",
    "table",
    "model",
    "new",
    "new_table",
    "second",
    "sliders",
    "surface_sliders",
    "links",
    "landmark_pairs",
    "tree",
)
_CITED_PACKAGES = ("jax", "numpyro", "blackjax", "numpy")


def execute(options: Namespace, arguments: list[str]) -> None:
    """Run the command that ``options`` describe, write its output directory and print its answer."""
    source = Path(os.path.abspath(os.path.expanduser(options.file)))
    output = OutputDirectory(Path(os.path.expanduser(options.out or f"{source.stem}-{options.command}")))
    output.check_inputs([path for name in _INPUT_OPTIONS if (path := getattr(options, name, None))])
    with output.lock():
        output.check_existing_results(options.overwrite)
        with warnings.catch_warnings(record=True) as read_warnings:
            data = read_specimens(options, options.file)
        with resume_or_start(output, options, data) as seed, warnings.catch_warnings():
            run = Run(options, data, seed, output.work_directory, f"preshape {options.command}: {source.name}")
            warnings.showwarning = run.record_warning
            for warning in read_warnings:
                run.warn(str(warning.message))
            _enable_compilation_cache()
            module = "analyses" if options.command in ANALYSES else options.command
            import_module(f"preshape.cli.commands.{module}").run_command(run)
            _record_provenance(run, arguments)
            summary = write_results(run, output)
    sys.stdout.write(summary if options.json else format_terminal_output(run, output))


def _enable_compilation_cache() -> None:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            cache_directory = platformdirs.user_cache_path("preshape", appauthor=False, ensure_exists=True)
        except OSError:
            return
        if not os.access(cache_directory, os.W_OK):
            return
        jax.config.update("jax_compilation_cache_dir", str(cache_directory / "jax"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _record_provenance(run: Run, arguments: list[str]) -> None:
    versions = {"preshape": __version__, "python": python_version()} | {name: version(name) for name in _CITED_PACKAGES}
    seed = None if run.options.command == "predict" else run.seed
    is_generated = seed != run.options.seed and seed is not None
    command = shlex.join(["preshape", *arguments, *["--seed", str(seed)] * is_generated])
    run.summary |= {"seed": seed, "command_line": command, "versions": versions}
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    if seed is not None:
        software += f", with seed {seed}"
        run.settings.append(f"Seed: {seed}" + " (chosen at random; pass it as --seed to repeat this)" * is_generated)
    run.methods.append(f"The software was {software}. The command was: {command}")
