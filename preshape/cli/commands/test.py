"""``preshape test``: a Bayes factor, or a permutation test that adjusts for covariates and blocks."""

from functools import partial

from preshape.cli.run import DIRECTION_KINDS, MIXTURE_OPTIONS, Run
from preshape.errors import InputError
from preshape.estimators.mixture.bayes_factor import bayes_factor
from preshape.reporting.sections.group_tests import add_bayes_factor

_DEFAULT_PERMUTATION_COUNT = 9999


def run_command(run: Run) -> None:
    groups = run.require_groups()
    run.resolve_kind()
    if not run.options.formula and (run.kind in DIRECTION_KINDS or not (run.options.blocks or run.data.tree)):
        n_permutations, blocks = run.options.n_permutations or _DEFAULT_PERMUTATION_COUNT, run.options.blocks
        compute = partial(bayes_factor, run.data, blocks=blocks, n_permutations=n_permutations)
        result = run.run_stage("label-blind fit", lambda path: compute(**run.get_mixture_options(path)))
        run.add_mixture_methods(result.kernel)
        add_bayes_factor(run, result, n_permutations, blocks)
        model = result.model
    elif run.kind in DIRECTION_KINDS:
        raise InputError("--formula is for shapes; the test of directions cannot adjust for covariates.")
    else:
        run.reject_options(MIXTURE_OPTIONS, "with --formula, --blocks or --tree the test uses no mixture")
        model = run.run_permutation_test(run.estimate_shapes()).model
        run.answer.append(
            "There is no Bayes factor: only the permutation test adjusts for covariates, blocks and trees."
        )
    run.add_sample(model, groups)
