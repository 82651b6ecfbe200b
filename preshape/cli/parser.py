"""The argument parser."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial

from preshape import __version__

ANALYSES = {
    "anova": "test the terms of a formula by Procrustes ANOVA; with --tree, by phylogenetic GLS",
    "disparity": "compare how much the groups vary",
    "asymmetry": "measure directional and fluctuating asymmetry, and measurement error",
    "phylogeny": "measure phylogenetic signal",
    "modularity": "test whether sets of points vary independently",
    "pls": "measure how two sets of points or variables covary",
}
_SHAPE_KINDS = ("auto", "closed", "open", "surface", "cloud", "landmarks")
_EXAMPLES = """examples:
  preshape fit leaves/ --out results             images, with one subdirectory per group
  preshape fit wings.tps --table specimens.csv --groups sex --formula "log(size)"
  preshape anova heads.csv --formula "species * site + (1 | family)" --links links.csv
  preshape test skulls.csv
  preshape classify known.csv --new unknown.csv
  preshape predict results/model.nc unknown.csv

Each command writes a directory with report.html. "preshape COMMAND --help" lists its options."""


def _parse_integer(minimum: int, text: str) -> int:
    if not (text.isascii() and text.isdigit() and minimum <= int(text) < 2**63):
        raise argparse.ArgumentTypeError(f"must be an integer of at least {minimum}, not {text!r}")
    return int(text)


def _add_integer(add: Callable, flag: str, minimum: int, help_text: str) -> None:
    add(flag, type=partial(_parse_integer, minimum), metavar="N", help=help_text)


def _parse_missing_codes(text: str) -> list[float]:
    try:
        return [] if text == "none" else [float(code) for code in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be numbers such as -999, or none; not {text!r}") from None


def _parse_foreground(text: str) -> str | int:
    try:
        return text if text in ("dark", "light") else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be dark, light or an integer label value, not {text!r}") from None


def _parse_points(text: str) -> list[range]:
    if not re.fullmatch(r"[1-9][0-9]{0,4}(-[1-9][0-9]{0,4})?(,[1-9][0-9]{0,4}(-[1-9][0-9]{0,4})?)*", text):
        raise argparse.ArgumentTypeError(f"must be point numbers such as 1-6,9; not {text!r}")
    bounds = [sorted(map(int, part.split("-"))) for part in text.split(",")]
    return [range(ends[0], ends[-1] + 1) for ends in bounds]


def _add_io_options(command: argparse.ArgumentParser, kinds: Sequence[str]) -> None:
    command.add_argument("file", metavar="FILE", help="a data file, or a directory with one subdirectory per group")
    add = command.add_argument_group("results").add_argument
    add("--out", metavar="DIR", help="the directory to write (default: ./<FILE's stem>-<COMMAND>)")
    add("--overwrite", action="store_true", help="replace earlier results in that directory")
    add("--json", action="store_true", help="print only summary.json")
    _add_integer(add, "--seed", 0, "the random seed (default: one is chosen and reported)")
    add = command.add_argument_group("reading").add_argument
    add("--kind", choices=kinds, default="auto", help="what the points are (default: taken from the data)")
    add("--groups", metavar="COLUMN", help="the column that holds the groups (default: group)")
    add("--table", metavar="FILE", help="a second table of groups and covariates, with one row per ID")
    add("--id-column", metavar="COLUMN", help="the column that names the specimens")
    add("--pattern", metavar="GLOB", help="which files of a directory to read, such as '*.fcsv'")
    add("--curves", choices=("keep", "append", "only"), help="TPS curves: leave out (keep), append, or use only them")
    add("--missing", type=_parse_missing_codes, metavar="CODES", help="values that mark a missing point, or none")
    add("--dims", type=int, choices=(2, 3), help="for rows of coordinates whose file does not say")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or , where a table is unclear")
    add("--encoding", metavar="NAME", help="of text files, such as cp1252 (default: detected)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--foreground", type=_parse_foreground, metavar="VALUE", help="dark, light, or the object's label in a mask")
    add("--table-encoding", metavar="NAME", help="of the second table (default: as --encoding)")
    add("--match-points", choices=("label", "position"), help="how landmarks correspond where their labels disagree")
    add("--coordinate-order", choices=("xyxy", "xxyy"), help="for rows of coordinates whose headings name no axes")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="for dates such as 01/02/2024")
    add("--text-columns", type=lambda text: text.split(","), metavar="COLUMNS", help="factors to read as spelled")
    add(
        "--sliders",
        metavar="FILE",
        help="before, slide and after for each semilandmark; or curves, for a TPS file's own",
    )
    add("--surface-sliders", metavar="FILE", help="the semilandmarks that slide on a surface")
    add("--links", metavar="FILE", help="the pairs of landmarks that figures join by lines")
    add("--landmark-pairs", metavar="FILE", help="the left and right landmarks of a symmetric structure")
    add("--tree", metavar="FILE", help="the species' phylogeny, in Newick or Nexus")


def _add_shape_model_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("shape model").add_argument
    _add_integer(add, "--n-points", 1, "model points (default: 64 on curves, 256 on surfaces)")
    add("--upright", action="store_true", help="the specimens already face roughly the same way")
    help_text = "mirror any specimen that fits better so, or none (default: the rarer of two clear hands)"
    add("--reflect", action=argparse.BooleanOptionalAction, help=help_text)
    _add_integer(add, "--n-chains", 2, "chains (default: 4)")
    _add_integer(add, "--target-ess", 1, "effective sample size to reach (default: 400)")
    _add_integer(add, "--max-draws", 8, "the maximum number of draws per chain")
    _add_integer(add, "--max-em-steps", 1, "the maximum number of EM steps")
    add("--dtype", choices=("float64", "float32"), help="float32 is for accelerators that lack float64")
    add("--devices", type=lambda x: x if x == "all" else _parse_integer(1, x), metavar="N", help="a number, or all")


def _add_mixture_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("mixture").add_argument
    add("--kernel", choices=("auto", "isotropic", "tangent"), help="the clusters' distribution (default: auto)")
    add("--kappa-prior", choices=("gamma", "sample_size", "weibull", "conjugate"), help="default: gamma")
    add("--precision", type=float, metavar="X", help="of the Dirichlet process; more gives more clusters (default: 1)")
    _add_integer(add, "--n-components", 1, "principal components for the tangent kernel")
    _add_integer(add, "--n-draws", 10, "sweeps per chain (default: from the data)")


def _add_design_options(command: argparse.ArgumentParser, permutations: int | None) -> None:
    add = command.add_argument_group("study design").add_argument
    add("--formula", metavar="TERMS", help="terms such as 'species * log(size) + (1 | site)'")
    add("--blocks", metavar="COLUMN", help="what specimens are nested in, such as plant or site:plant")
    if permutations:
        _add_integer(add, "--n-permutations", 1, f"permutations of the labels (default: {permutations})")


def _add_analysis_options(name: str, command: argparse.ArgumentParser) -> None:
    _add_io_options(command, _SHAPE_KINDS)
    _add_shape_model_options(command)
    if name in ("anova", "disparity"):
        _add_design_options(command, 9999)
        return
    add = (group := command.add_argument_group("analysis")).add_argument
    _add_integer(add, "--n-permutations", 1, "permutations (default: 9999)")
    if name == "asymmetry":
        add("--individual", metavar="COLUMN", help="the individual of each record (default: its name)")
        add("--side", metavar="COLUMN", help="for matching symmetry, each record's side (default: object symmetry)")
    if name in ("modularity", "pls"):
        add("--formula", metavar="TERMS", help="terms whose effects are removed first")
        add = group.add_mutually_exclusive_group(required=True).add_argument
        add(
            "--modules",
            type=_parse_points,
            nargs="+",
            metavar="POINTS",
            help="each set of points, as in 1-6,9 7-8,10-12",
        )
    if name == "pls":
        add("--second", metavar="FILE", help="a second structure of the same specimens")
        add("--columns", type=lambda text: text.split(","), metavar="COLUMNS", help="numeric covariates")


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = argparse.ArgumentParser(
        prog="preshape",
        description="Bayesian shape analysis of outlines, surfaces, landmarks and directions.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"preshape {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.", allow_abbrev=False)

    fit, test, cluster, classify, predict = (
        add_command(name, text)
        for name, text in {
            "fit": "find corresponding points and group means, and test whether the means differ",
            "test": "weigh the evidence that groups differ: a Bayes factor, or an adjusted permutation test",
            "cluster": "find clusters without using labels",
            "classify": "cross-validate a classifier, or classify new specimens",
            "predict": "apply a saved model to new specimens",
        }.items()
    )
    predict.add_argument("model", metavar="MODEL", help="a saved model, such as the model.nc that a command wrote")
    add = classify.add_argument_group("classifying").add_argument
    _add_integer(add, "--folds", 2, "folds of cross-validation (default: 5)")
    add("--new", metavar="FILE", help="specimens to classify, in place of cross-validation")
    add("--new-table", metavar="FILE", help="a table of covariates for those specimens")
    for command in (fit, classify):
        help_text = "also classify curves by their roughness; only if all were traced by one method at one resolution"
        command.add_argument("--texture", action=argparse.BooleanOptionalAction, help=help_text)
    _add_io_options(fit, _SHAPE_KINDS)
    for command in (test, cluster, classify, predict):
        _add_io_options(command, (*_SHAPE_KINDS, "directions", "latlon", "axes"))
    for command, permutations in ((fit, 9999), (test, 9999), (classify, None)):
        _add_design_options(command, permutations)
    for command in (fit, test, cluster, classify):
        _add_shape_model_options(command)
    for command in (test, cluster, classify):
        _add_mixture_options(command)
    for name, text in ANALYSES.items():
        _add_analysis_options(name, add_command(name, text))
    return parser
