"""This library beside fdasrsf, geomstats, morphomatics and R's shapes, in one run, as a Markdown table.

    python benchmarks/peers.py DATA PEER_PYTHON RSCRIPT

DATA holds outlines/mice_outlines.csv and landmarks/{mice_landmarks,apes,brains,gorillas}.csv. PEER_PYTHON runs an
environment with fdasrsf, geomstats 2.8 (which needs numpy 2.3 and scikit-learn 1.7) and morphomatics. RSCRIPT is an
Rscript that has the package shapes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_OUTLINES, N_PERMUTATIONS, REPEATS = 46, 1000, 50
MEANS = {"apes": "167 skulls in 2D", "brains": "58 brains in 3D"}
R_TEST = """
suppressMessages(library(shapes)); data(gorf.dat); data(gorm.dat)
seconds <- system.time(capture.output(testmeanshapes(gorf.dat, gorm.dat, resamples = %d)))[["elapsed"]]
cat(seconds)
"""


def time_call(function, repeats=1):
    """The result and the minimum time; with repeats, the first call only warms up."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


def time_peer_means(preshapes):
    import jax

    jax.config.update("jax_enable_x64", True)
    from geomstats.geometry.pre_shape import PreShapeSpace
    from geomstats.learning.frechet_mean import FrechetMean
    from morphomatics.manifold import Kendall
    from morphomatics.stats import ExponentialBarycenter

    _, n_points, dims = preshapes.shape
    space = PreShapeSpace(n_points, dims)
    space.equip_with_group_action("rotations")
    space.equip_with_quotient()
    manifold, embedded = Kendall((n_points, 3)), jax.numpy.pad(preshapes, ((0, 0), (0, 0), (0, 3 - dims)))
    return [
        time_call(lambda: FrechetMean(space.quotient).fit(preshapes), REPEATS)[1],
        time_call(lambda: np.asarray(ExponentialBarycenter.compute(manifold, embedded)), REPEATS)[1],
    ]


def run_peers(directory):
    """Runs in the peers' environment."""
    from fdasrsf import fdacurve
    from fdasrsf.curve_functions import q_to_curve

    inputs = np.load(directory / "inputs.npz")
    results = {name: time_peer_means(inputs[name]) for name in MEANS}
    # The outlines come resampled, since fdasrsf's resampling reverses some; and its betan lacks the shift of start.
    curves = fdacurve(inputs["outlines"].T.copy(), mode="C", N=inputs["outlines"].shape[1])
    results["fdasrsf"] = time_call(lambda: curves.karcher_mean(parallel=True))[1]
    curves.srvf_align(parallel=True)
    few = fdacurve(inputs["few"].T.copy(), mode="C")
    results["fdasrsf_default"] = time_call(lambda: few.karcher_mean(parallel=True))[1]
    np.savez(directory / "results.npz", aligned=[q_to_curve(q.T).T[:-1] for q in curves.qn.T], **results)


def time_our_means(landmarks):
    """The preshapes, and the times of their mean alone and of a whole checked analysis."""
    import jax

    import preshape as ps

    with jax.enable_x64(True):
        preshapes, mean = ps.manifolds.kendall.preshape(landmarks), jax.jit(ps.manifolds.kendall.extrinsic_mean)
        alone = time_call(lambda: np.asarray(mean(preshapes)), REPEATS)[1]
    return preshapes, {"Mean": alone, "`ps.procrustes`": time_call(lambda: ps.procrustes(landmarks), REPEATS)[1]}


def upsample(curve, count=1024):
    z = curve @ [1, 1j]
    return np.interp(np.arange(count) * len(z) / count, np.arange(len(z) + 1), np.append(z, z[0]))


def align_to_outline(curve, outline):
    """The curve under the similarity transform that best fits it to ``outline``."""
    from preshape.registration.curves import resample_by_arc_length

    own, target = (resample_by_arc_length(x, 1024, True)[:-1] @ [1, 1j] for x in (curve, outline))
    centered = own - own.mean()
    overlaps = np.fft.ifft(np.fft.fft(target - target.mean()) * np.fft.fft(centered).conj())
    z = (curve @ [1, 1j] - own.mean()) * overlaps[np.abs(overlaps).argmax()] / np.vdot(
        centered, centered
    ) + target.mean()
    return np.c_[z.real, z.imag]


def compute_landmark_error(curves, landmarks):
    """The mean distance, in radii, from each landmark to its curve's point at the others' mean parameter."""
    dense, marks = np.array([upsample(curve) for curve in curves]), landmarks @ [1, 1j]
    phases = np.exp(2j * np.pi * np.abs(dense[:, :, None] - marks[:, None]).argmin(axis=1) / dense.shape[1])
    consensus = np.rint(np.angle(phases.sum(axis=0) - phases) / (2 * np.pi) * dense.shape[1]).astype(int)
    return np.mean(np.abs(np.take_along_axis(dense, consensus, axis=1) - marks) / dense.std(axis=1, keepdims=True))


def compare(data, peer_python, rscript):
    import preshape as ps
    from preshape.registration.curves import resample_by_arc_length

    rng = np.random.default_rng(0)
    chosen = rng.permutation(76)[:N_OUTLINES]
    mice, marks = (
        np.array(ps.read(data / x).points)[chosen]
        for x in ("outlines/mice_outlines.csv", "landmarks/mice_landmarks.csv")
    )
    mice = np.array([np.roll(x, rng.integers(len(x)), axis=0) for x in mice])
    gorillas = ps.read(data / "landmarks/gorillas.csv")

    model, fit = time_call(lambda: ps.HierarchicalShapeModel("closed", random_state=0).fit(mice), 2)
    means = {name: time_our_means(np.array(ps.read(data / f"landmarks/{name}.csv").points)) for name in MEANS}
    test = time_call(lambda: ps.permutation_test(gorillas, n_permutations=N_PERMUTATIONS, random_state=0), 5)[1]
    inputs = {name: preshapes for name, (preshapes, _) in means.items()}
    inputs["outlines"] = [resample_by_arc_length(x, 64, True) for x in mice]
    inputs["few"] = [resample_by_arc_length(x, 199, True) for x in mice[:4]]
    with tempfile.TemporaryDirectory() as temporary:
        np.savez(f"{temporary}/inputs.npz", **inputs)
        subprocess.run([peer_python, __file__, "--peer", temporary], check=True, stdout=subprocess.DEVNULL)
        theirs = dict(np.load(f"{temporary}/results.npz"))
    output = subprocess.run([rscript, "-e", R_TEST % N_PERMUTATIONS], check=True, capture_output=True, text=True).stdout
    rows = [
        (f"{N_OUTLINES} vertebrae: our whole fit, fdasrsf's Karcher mean at 64 points", fit, theirs["fdasrsf"]),
        ("The same fit, and fdasrsf on only 4 of them at its default 200 points", fit, theirs["fdasrsf_default"]),
        (f"Gorilla sexes, {N_PERMUTATIONS} permutations: R's `testmeanshapes`", test, float(output.split()[-1])),
    ]
    rows += [
        (f"{job} of {title}: {peer}", ours, seconds)
        for name, title in MEANS.items()
        for job, ours in means[name][1].items()
        for peer, seconds in zip(("geomstats", "morphomatics"), theirs[name], strict=True)
    ]
    print("| Job and peer | Ours, warm | Peer | Ratio |\n|---|---|---|---|")
    for job, ours, peer in rows:
        print(f"| {job} | {ours:.3g} s | {peer:.3g} s | {peer / ours:.3g} |")
    posed = [align_to_outline(curve, outline) for curve, outline in zip(theirs["aligned"], mice, strict=True)]
    errors = [compute_landmark_error(curves, marks) for curves in (model.fitted_, posed)]
    print("\nLandmark error: ours {:.4f}, fdasrsf {:.4f}".format(*errors))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peers(Path(sys.argv[2]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        for name in ("data", "peer_python", "rscript"):
            parser.add_argument(name, type=Path)
        compare(**vars(parser.parse_args()))
