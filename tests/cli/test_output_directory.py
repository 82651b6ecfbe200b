import json
import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest

from preshape import ConvergenceWarning, DataWarning
from preshape.cli import main
from preshape.cli import run as run_module

HOLD_LOCK = """
import pathlib, sys
from preshape.cli.output_directory import OutputDirectory
with OutputDirectory(pathlib.Path(sys.argv[1])).lock():
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """``preshape test`` with one stage in place of its analysis. ``calls`` counts how often that stage is computed."""
    command = SimpleNamespace(calls=0, interrupt=False, output=tmp_path / "output")

    def compute(checkpoint_path):
        command.calls += 1
        warnings.warn("chains disagree", ConvergenceWarning, stacklevel=1)
        warnings.warn("the specimen 'did not converge' is a duplicate", DataWarning, stacklevel=1)
        return 42

    def run_command(run):
        run.summary["value"] = run.run_stage("main fit", compute)
        if command.interrupt:
            raise KeyboardInterrupt

    arguments = ["test", "examples/data/gorillas.csv", "--seed", "0", "--out", str(command.output)]
    command.run = lambda *options: main([*arguments, *options])
    command.read_summary = lambda: json.loads((command.output / "summary.json").read_text())
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setattr("preshape.cli.commands.test.run_command", run_command)
    monkeypatch.setattr(run_module, "_MIN_CHECKPOINTED_STAGE_SECONDS", 0)
    return command


@pytest.fixture
def work_directory(command):
    """The work directory of a run that was interrupted after its stage finished."""
    command.interrupt = True
    assert command.run() == 130
    command.interrupt = False
    return command.output / ".preshape-unfinished"


def test_concurrent_run_fails_and_killed_run_leaves_no_stale_lock(command, capsys):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK, command.output], **pipes) as process:
        assert process.stdout.readline().strip() == b"locked"
        assert (command.run(), command.run("--overwrite"), command.calls) == (2, 2, 0)
        assert capsys.readouterr().err.count("in use by another preshape run") == 2
        process.kill()
    assert command.run() == 0
    assert sorted(path.name for path in command.output.iterdir()) == ["report.html", "summary.json"]


def test_input_error_removes_the_directories_that_it_created(tmp_path):
    assert main(["test", "absent.csv", "--out", str(tmp_path / "a/b")]) == 2
    assert not list(tmp_path.iterdir())


def test_finished_stage_is_reused_and_only_convergence_warnings_are_tagged(command, work_directory):
    assert (command.run(), command.calls, command.read_summary()["value"]) == (0, 1, 42)
    expected = ["chains disagree [main fit]", "the specimen 'did not converge' is a duplicate"]
    assert command.read_summary()["warnings"] == expected


@pytest.mark.parametrize("name", ["main fit, done.nc", "run.json"])
@pytest.mark.parametrize("corrupt", [lambda data: data[: len(data) // 2], lambda data: data[::-1]])
def test_corrupt_checkpoint_is_recomputed(command, work_directory, name, corrupt):
    (work_directory / name).write_bytes(corrupt((work_directory / name).read_bytes()))
    assert (command.run(), command.calls, command.read_summary()["value"]) == (0, 2, 42)


def test_unfinished_run_of_another_version_is_recomputed(command, work_directory):
    (work_directory / "run.json").write_text(json.dumps({"fingerprint": "digest", "seed": 0}))
    assert (command.run(), command.calls) == (0, 2)
