import json
import os
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import preshape as ps
from preshape.cli import main
from preshape.cli import run as run_module
from preshape.cli.commands.classify import _build_folds
from preshape.estimators.hierarchical import sampling
from preshape.serialization import checkpoint

GORILLAS = "examples/data/gorillas.csv"
QUICK = ["--upright", "--target-ess", "40"]
QUICK_TEST = ["--formula", "log(size)", "--n-permutations", "99"]
QUICK_MIXTURE = ["--kernel", "isotropic", "--n-draws", "50"]
ADJUSTED = ["test", GORILLAS, *QUICK_TEST]


@pytest.fixture(scope="module", autouse=True)
def preserve_compilation_cache():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", "")
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1")
        yield


def run_command(out, *arguments, seed=("--seed", "0")):
    assert main([*map(str, arguments), "--out", str(out), *seed]) == 0
    summary = json.loads((out / "summary.json").read_text())
    assert not [warning for warning in summary["warnings"] if "could not be drawn" in warning]
    assert all((out / name).is_file() for name in summary["files"])
    return summary


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    data, path = ps.box_bumps(random_state=0), tmp_path_factory.mktemp("data") / "boxes.csv"
    ps.write(path, data, ["=1+1", *data.names[1:]], np.where(data.groups == "left", "<b>", "$x$"))
    return path


@pytest.fixture(scope="module")
def fitted(boxes, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit")
    model_class = ps.HierarchicalShapeModel
    with mock.patch.object(model_class, "register", autospec=True, side_effect=model_class.register) as register:
        summary = run_command(out, "fit", boxes, *QUICK)
    assert register.call_count == 1
    return out, summary


@pytest.fixture(scope="module")
def directions(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "directions.csv"
    degrees = np.repeat([[40, 10], [-30, 100]], 6, axis=0) + rng.normal(0, 3, (12, 2))
    table = pd.DataFrame(degrees, columns=["latitude", "longitude"])
    table.assign(specimen=[f"s{i}" for i in range(12)], group=np.repeat(["north", "south"], 6)).to_csv(
        path, index=False
    )
    return path


def test_help_does_not_import_jax_or_numpy():
    code = "import sys, preshape.cli as c; c.build_parser().format_help(); print({'numpy', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_fit_reports_exact_test_and_writes_readable_files(fitted):
    out, summary = fitted
    assert summary["kind"] == "closed"
    assert summary["test"]["p_value"] == pytest.approx(1 / 35)
    assert "differ in mean shape (p = 0.029, the least that 35 labelings can give)" in summary["answer"][0]
    table, tps = ps.read(out / "shapes/points.csv"), ps.read(out / "shapes/points.tps")
    np.testing.assert_array_equal(table.points, tps.points)
    assert table.kind == tps.kind == "landmarks"
    assert tps.names[0] == "=1+1"
    assert "'=1+1" in (out / "tables/specimen_scores.csv").read_text()
    page = (out / "report.html").read_text()
    assert "<b>" not in page
    assert page.index("differ in mean shape") < page.index("<img") < page.index("Diagnostics") < page.index("seed 0")


def test_written_points_are_label_blind(fitted, boxes, tmp_path):
    data = ps.read(boxes)
    ps.write(tmp_path / "lone.csv", data, groups=["many"] * 7 + ["one"])
    summary = run_command(tmp_path / "out", "fit", tmp_path / "lone.csv", *QUICK)
    assert summary["test"] is None
    assert "only one in 'one'" in summary["answer"][0]
    points = [ps.read(out / "shapes/points.csv").points for out in (fitted[0], tmp_path / "out")]
    np.testing.assert_allclose(*points, atol=1e-9)


@pytest.mark.slow
def test_interrupted_fit_resumes_with_same_seed_and_result(fitted, boxes, tmp_path, monkeypatch, capsys):
    def write_and_interrupt(path, *arguments, **options):
        write_state(path, *arguments, **options)
        if path.name == "main fit.nc":
            raise KeyboardInterrupt

    write_state, command = checkpoint.write_state, ["fit", str(boxes), *QUICK]
    with monkeypatch.context() as patch:
        patch.setattr("secrets.randbelow", lambda _: 0)
        patch.setattr(run_module, "_MIN_CHECKPOINTED_STAGE_SECONDS", 0)
        patch.setattr(sampling, "CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoint, "write_state", write_and_interrupt)
        assert main([*command, "--out", str(tmp_path)]) == 130
    assert main([*command, "--reflect", "--out", str(tmp_path)]) == 2
    assert "unfinished run with other data or options" in capsys.readouterr().err

    monkeypatch.setattr("preshape.cli.run.estimate_shapes", None)
    assert run_command(tmp_path, *command, seed=())["seed"] == 0
    assert not (tmp_path / ".preshape-unfinished").exists()
    np.testing.assert_array_equal(*(ps.load(out / "model.nc").shapes_ for out in (fitted[0], tmp_path)))


def test_predict_uses_saved_model_and_reports_no_accuracy(fitted, boxes, tmp_path):
    summary = run_command(tmp_path, "predict", fitted[0] / "model.nc", boxes, seed=())
    assert [row["predicted"] for row in summary["predictions"]] == ["<b>"] * 4 + ["$x$"] * 4
    assert "accuracy" not in summary
    assert summary["mirrored"] == []


@pytest.mark.slow
def test_imputed_landmarks_have_intervals_in_input_coordinates(tmp_path):
    skulls = ps.read(GORILLAS)[:24]
    complete, missing_indices = np.array(skulls.points), (np.arange(16), np.arange(16) % 8)
    points = complete.copy()
    points[missing_indices] = np.nan
    ps.write(tmp_path / "gaps.csv", points)
    summary = run_command(tmp_path / "out", "fit", tmp_path / "gaps.csv", *QUICK)
    assert "no groups were given" in summary["answer"][0]
    table = pd.read_csv(tmp_path / "out/tables/imputed_landmarks.csv")
    np.testing.assert_array_equal(table["point"], missing_indices[1] + 1)
    errors = (table[["x", "y"]].to_numpy() - complete[missing_indices]) / table[["x_sd", "y_sd"]].to_numpy()
    assert 0.5 < np.sqrt(np.mean(errors**2)) < 2
    assert ((table["x_lower"] < table["x"]) & (table["x"] < table["x_upper"])).all()


def test_formula_selects_permutation_test_and_json_prints_only_summary(tmp_path, capsys):
    summary = run_command(tmp_path, *ADJUSTED, "--json")
    assert json.loads(capsys.readouterr().out) == summary
    expected = ps.permutation_test(ps.read(GORILLAS), formula="log(size)", n_permutations=99, random_state=0)
    assert (summary["test"]["statistic"], summary["test"]["p_value"]) == (expected.statistic, expected.p_value)
    assert "bayes_factor" not in summary


def test_test_gives_a_bayes_factor(directions, tmp_path):
    summary = run_command(tmp_path, "test", directions, "--n-draws", "20")
    assert summary["bayes_factor"]["log10"] > 2
    assert summary["bayes_factor"]["p_value"] < 0.01
    assert "very strong evidence that the groups 'north' and 'south' differ" in summary["answer"][0]


def test_cluster_finds_the_groups_and_its_model_scores_specimens(directions, tmp_path):
    summary = run_command(tmp_path / "fit", "cluster", directions, "--n-draws", "100")
    assert (summary["n_clusters"], summary["adjusted_rand_index"]) == (2, 1)
    model = ps.load(tmp_path / "fit/model.nc")
    expected_support = model.co_clustering()[0, 1:6].mean()
    assert pd.read_csv(tmp_path / "fit/tables/clusters.csv")["support"][0] == pytest.approx(expected_support, abs=1e-6)
    rows = run_command(tmp_path / "new", "predict", tmp_path / "fit/model.nc", directions, seed=())["predictions"]
    np.testing.assert_allclose([row["log_density"] for row in rows], model.score_samples(ps.read(directions)))


@pytest.mark.slow
def test_cluster_ignores_the_sign_of_axes(directions, tmp_path):
    data = ps.read(directions)
    ps.write(tmp_path / "axes.csv", replace(data, points=[(-1) ** i * x for i, x in enumerate(data.points)]))
    summary = run_command(tmp_path / "fit", "cluster", tmp_path / "axes.csv", "--kind", "axes", "--n-draws", "50")
    assert (summary["n_clusters"], summary["adjusted_rand_index"]) == (2, 1)


@pytest.mark.slow
def test_classify_scores_only_held_out_specimens(directions, tmp_path):
    command = ["classify", directions, *QUICK_MIXTURE]
    summary = run_command(tmp_path / "folds", *command, "--folds", "3")
    assert (summary["accuracy"], summary["n_scored"], summary["folds"]) == (1, 12, 3)
    summary = run_command(tmp_path / "again", *command, "--new", directions)
    assert "accuracy" not in summary
    assert any("training data hold 12" in warning for warning in summary["warnings"])


def test_folds_do_not_split_blocks():
    plants, codes = np.arange(24) // 3, np.arange(24) // 12
    data = replace(ps.read(GORILLAS)[:24], covariates=pd.DataFrame({"plant": plants}))
    run = Namespace(data=data, seed=0, options=Namespace(blocks="plant", folds=None))
    folds = _build_folds(run, np.array(["a", "b"]), codes)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(24))
    assert all(set(plants[training]).isdisjoint(plants[held_out]) for training, held_out in folds)


def test_overwrite_replaces_only_previous_results(tmp_path, capsys):
    run_command(tmp_path, *ADJUSTED)
    assert main(["test", "absent.csv", "--out", str(tmp_path)]) == 2
    assert "already exists" in capsys.readouterr().err

    summary = json.loads((tmp_path / "summary.json").read_text())
    summary["files"] += ["figures/stale.svg", "notes.txt", "figures/../notes.txt"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    for name in ("figures/stale.svg", "figures/mine.svg", "notes.txt"):
        (tmp_path / name).touch()
    run_command(tmp_path, *ADJUSTED, "--overwrite")
    assert not (tmp_path / "figures/stale.svg").exists()
    assert (tmp_path / "figures/mine.svg").exists()
    assert (tmp_path / "notes.txt").exists()


def test_output_cannot_overlap_input(fitted, boxes, capsys):
    out = fitted[0]
    assert main(["predict", str(out / "model.nc"), str(boxes), "--out", str(out), "--overwrite"]) == 2
    assert main(["fit", str(boxes.parent), "--out", str(boxes.parent / "results")]) == 2
    assert capsys.readouterr().err.count("choose another --out") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv"], "absent.csv"),
        (["fit", GORILLAS, "--groups", "sex"], "sex"),
        (["fit", GORILLAS, "--formula", "age"], "the formula uses 'age'"),
        (["fit", GORILLAS, "--n-points", "20"], "--n-points does not apply"),
        (["fit", GORILLAS, "--texture"], "--texture does not apply"),
        (["test", GORILLAS, "--blocks", "troop"], "no covariate 'troop'"),
        (["classify", GORILLAS, "--folds", "40"], "at most 29"),
        (["predict", GORILLAS, GORILLAS], "not a model saved by preshape"),
    ],
)
def test_input_error_prints_one_line_and_writes_no_files(arguments, cause, tmp_path, capsys):
    assert main([*arguments, "--json", "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert cause in printed.err
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def skulls(tmp_path_factory):
    """Files of 24 labeled landmark configurations, of which the first three are mirrored."""
    data, directory = ps.read(GORILLAS)[np.r_[:12, 40:52]], tmp_path_factory.mktemp("skulls")
    points = np.array(data.points)
    points[:3] *= [-1, 1]
    data = replace(data, points=list(points), point_labels=list("abcdefgh"))
    ps.write(directory / "training.csv", data)
    ps.write(directory / "reversed.csv", replace(data, points=list(points[:, ::-1]), point_labels=list("hgfedcba")))
    points[-1] = np.random.default_rng(0).normal(size=(8, 2))
    ps.write(directory / "atypical.csv", replace(data, points=list(points))[np.r_[:4, 23]])
    return Namespace(directory=directory, path=directory / "training.csv", mirrored=data.names[:3])


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "--target-ess", "20", "--max-em-steps", "5", "--max-draws", "20"],
        ["test", *QUICK_TEST],
        ["cluster", *QUICK_MIXTURE],
    ],
)
def test_mirrored_specimens_are_named_and_points_keep_their_labels(arguments, skulls, tmp_path):
    assert run_command(tmp_path, *arguments, skulls.path)["mirrored"] == skulls.mirrored
    page = (tmp_path / "report.html").read_text()
    assert f"Mirrored in training.csv: {', '.join(skulls.mirrored)}" in page
    assert "the specimens of the rarer one (3 of 24) were mirrored" in page
    for suffix in ("csv", "tps"):
        points = ps.read(tmp_path / f"shapes/points.{suffix}")
        assert (points.kind, points.point_labels) == ("landmarks", list("abcdefgh"))


@pytest.mark.parametrize(
    ("flag", "mirrored_counts", "expected"),
    [("--reflect", (3, 21), "if its mirror image fitted better"), ("--no-reflect", (0,), "handedness was kept")],
)
def test_reflect_flags(flag, mirrored_counts, expected, skulls, tmp_path):
    assert len(run_command(tmp_path, "test", skulls.path, *QUICK_TEST, flag)["mirrored"]) in mirrored_counts
    assert expected in (tmp_path / "report.html").read_text()


def test_new_specimens_may_be_mirrored_atypical_or_reordered(skulls, tmp_path):
    new = skulls.directory / "atypical.csv"
    classified = run_command(tmp_path / "classify", "classify", skulls.path, *QUICK_MIXTURE, "--new", new)
    atypical, original, reordered = (
        run_command(tmp_path / name, "predict", tmp_path / "classify/model.nc", skulls.directory / f"{name}.csv")
        for name in ("atypical", "training", "reversed")
    )
    assert classified["mirrored"] == classified["mirrored_new"][:3] == reordered["mirrored"] == skulls.mirrored
    for summary in (classified, atypical):
        assert summary["predictions"][-1]["predicted"] == "none of the known groups"
        assert "1 to none of the known groups" in summary["answer"][0]
    assert reordered["predictions"] == original["predictions"]


def test_accuracy_counts_specimens_not_replicates(directions, tmp_path):
    table = pd.read_csv(directions).loc[np.repeat(range(12), 3)]
    table[["latitude", "longitude"]] += np.random.default_rng(0).normal(0, 0.01, (36, 2))
    table.to_csv(tmp_path / "replicates.csv", index=False)
    summary = run_command(tmp_path / "out", "classify", tmp_path / "replicates.csv", *QUICK_MIXTURE, "--folds", "2")
    assert (summary["accuracy"], summary["n_scored"]) == (1, 12)
    assert summary["accuracy_interval"][0] == pytest.approx(12 / (12 + 1.96**2), abs=1e-3)


@pytest.mark.parametrize(("flags", "expected"), [([], False), (["--texture"], True), (["--no-texture"], False)])
def test_texture_flags_reach_the_model(flags, expected, boxes, tmp_path, monkeypatch):
    def fit(model, *_, **__):
        values.append(model.texture)
        raise ps.InputError("fit is stubbed")

    values = []
    monkeypatch.setattr(ps.HierarchicalShapeModel, "fit", fit)
    assert main(["classify", str(boxes), *flags, "--out", str(tmp_path)]) == 2
    assert values == [expected]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the user's cache only on Linux")
def test_compilations_use_user_cache_directory(tmp_path):
    code = "import preshape.cli.execution as c, jax; c._enable_compilation_cache(); jax.jit(lambda x: x + 1)(1.0)"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    subprocess.run([sys.executable, "-c", code], env=environment | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
    assert list(Path(tmp_path, "preshape/jax").iterdir())
