import json

import numpy as np
import pytest
from simulated_studies import HEXAGON, build_balanced_tree, build_study, draw_brownian_noise

import preshape as ps
from preshape.cli import main


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    rng, directory, (tree, covariance) = (
        np.random.default_rng(0),
        tmp_path_factory.mktemp("study"),
        build_balanced_tree(4),
    )
    rows = np.arange(16)
    columns = {"habitat": np.array(["<wet>", "dry"])[rows % 2], "animal": rows // 2, "depth": rng.normal(size=16)}
    ps.write(directory / "heads.csv", build_study(rng, HEXAGON + draw_brownian_noise(rng, covariance), **columns))
    (directory / "tree.nwk").write_text(tree)
    (directory / "links.csv").write_text("1,2\n2,3\n")
    return directory


@pytest.mark.parametrize(
    ("arguments", "expected_text", "expected_file"),
    [
        (
            ["anova", "--formula", "habitat * depth", "--tree", "tree.nwk", "--links", "links.csv"],
            "Phylogenetic ANOVA",
            "figures/phylomorphospace.svg",
        ),
        (["anova", "--formula", "habitat + (1 | animal)"], "Variance components", "figures/canonical_variates.svg"),
        (["disparity", "--groups", "habitat"], "in disparity", "figures/disparity.svg"),
        (
            ["asymmetry", "--individual", "animal", "--side", "habitat"],
            "cannot be told from measurement error",
            "figures/asymmetry.svg",
        ),
        (["phylogeny", "--tree", "tree.nwk"], "Related species are alike", "figures/allometry.svg"),
        (["modularity", "--modules", "1-2,6", "3-5"], "covariance ratio", "tables/modularity.csv"),
        (["pls", "--modules", "1-3", "4-6"], "PLS correlation", "figures/pls.svg"),
        (["pls", "--columns", "depth"], "The two blocks", "tables/pls.csv"),
        (["pls", "--second", "heads.csv"], "PLS correlation 1.000", "tables/morphospace.csv"),
    ],
)
def test_analysis_writes_its_report(arguments, expected_text, expected_file, directory, tmp_path, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1")
    assert (
        main(
            [arguments[0], "heads.csv", *arguments[1:], "--n-permutations", "99", "--seed", "0", "--out", str(tmp_path)]
        )
        == 0
    )
    summary, page = json.loads((tmp_path / "summary.json").read_text()), (tmp_path / "report.html").read_text()
    assert not [warning for warning in summary["warnings"] if "could not be drawn" in warning]
    assert expected_text in page and "<wet>" not in page and expected_file in summary["files"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["anova"], "has no groups"),
        (["phylogeny"], "needs a phylogeny"),
        (["modularity", "--modules", "1-3", "3-6"], "names point 3 2 times"),
        (["modularity", "--modules", "1-3", "4-7"], "there are 6 points"),
        (["pls", "--columns", "habitat"], "table of numbers"),
    ],
)
def test_invalid_analysis_names_the_cause(arguments, cause, directory, tmp_path, capsys):
    assert main([arguments[0], str(directory / "heads.csv"), *arguments[1:], "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
