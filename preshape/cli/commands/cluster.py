"""``preshape cluster``: a Dirichlet-process mixture, fitted without labels."""

from preshape.cli.run import Run
from preshape.estimators.mixture.density import DPMixture
from preshape.reporting.sections.clusters import add_clusters


def run_command(run: Run) -> None:
    run.resolve_kind()
    mixture = run.fit_mixture(DPMixture, "label-blind fit", run.data)
    run.add_sample(mixture.space_.shape_model, mixture.labels_ + 1, mixture)
    run.add_mixture_methods(mixture.kernel_)
    add_clusters(run, mixture)
    run.add_file("model.nc", "The fitted mixture, for preshape predict, preshape.load and ArviZ.", mixture.save)
