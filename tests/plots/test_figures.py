import copy
import io
import xml.etree.ElementTree as ET
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.figure import Figure
from trimesh.creation import icosphere

import preshape as ps
from preshape import plots
from preshape.estimators.hierarchical.differences import Difference, summarize_displacement
from preshape.estimators.posterior import build_posterior
from preshape.manifolds.topology import Mesh, Path, Scatter
from preshape.plots.means import _compute_ellipses
from preshape.plots.renderer import Renderer
from preshape.plots.specimens import Specimens, compute_principal_components

SPECIAL_NAMES = ["$x$", "<b>", "=1+1", "_a", r"$\broken{$"]


@pytest.fixture(scope="module")
def model():
    return ps.HierarchicalShapeModel(upright=True, target_ess=40, random_state=0).fit(ps.box_bumps(random_state=0))


@pytest.fixture
def ax():
    return Figure().add_subplot()


def render_texts(ax):
    """Every string that rendering the axes writes."""
    buffer = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return [node.text for node in ET.fromstring(buffer.getvalue()).iter("{http://www.w3.org/2000/svg}text")]


def get_scatter_offsets(ax):
    return np.concatenate([c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)])


def build_specimens(shapes, groups=None, kind="landmarks", faces=None):
    no_flags = np.zeros(len(shapes), bool)
    return Specimens(shapes, [str(i) for i in range(len(shapes))], groups, kind, faces, no_flags, no_flags, no_flags)


def test_model_figures_use_given_axes_and_preserve_rcparams(model):
    change, settings = model.compare("left", "right"), dict(mpl.rcParams.copy())
    of_model = [plots.aligned, plots.correspondence, plots.group_means, plots.morphospace, plots.modes]
    calls = [(f, (model,)) for f in (*of_model, plots.spectrum, plots.em_trace, plots.chain_trace)]
    calls += [(plots.difference, (model, change)), (plots.deformation_grid, (model, change))]
    for function, arguments in [*calls, (plots.intervals, (change,))]:
        ax = Figure().add_subplot()
        assert function(*arguments, ax=ax) is ax
        assert ax.collections or ax.lines
        assert render_texts(ax)
    assert all(mpl.rcParams[name] == value for name, value in settings.items() if name != "backend")


def test_morphospace_uses_label_blind_shapes(model, ax):
    plots.morphospace(model, ax=ax)
    np.testing.assert_allclose(
        get_scatter_offsets(ax), compute_principal_components(model.initial_shapes_).scores[:, :2]
    )


def test_ribbon_matches_mean_band(model, ax):
    plots.group_means(model, ax=ax)
    ribbon = next(c for c in ax.collections if isinstance(c, PolyCollection)).get_paths()[0].vertices
    curve = next(c for c in ax.collections if isinstance(c, LineCollection)).get_segments()[0]
    band = model.mean_band("left")
    scale = np.linalg.norm(curve[:64]) / np.linalg.norm(band.base)
    np.testing.assert_allclose(ribbon[:64] / scale, band.base + band.lower[:, None] * band.directions, atol=5e-3)


def test_ellipses_have_nominal_simultaneous_coverage():
    rng = np.random.default_rng(0)
    draws, held_out = rng.standard_normal((2, 4000, 6, 2)) @ [[1, 0.8], [0, 0.3]]
    regions = [mpl.path.Path(polygon) for polygon in _compute_ellipses(draws, 0.9)]
    inside = np.all([region.contains_points(held_out[:, i]) for i, region in enumerate(regions)], axis=0)
    assert inside.mean() == pytest.approx(0.9, abs=0.02)


def test_arrows_match_magnification_and_credibility(model, ax):
    change = model.compare("left", "right")
    plots.difference(model, change, magnify=3, ax=ax)
    arrows = next(c for c in ax.collections if isinstance(c, mpl.quiver.Quiver))
    scale = np.linalg.norm(arrows.XY + np.c_[arrows.U, arrows.V] / 2) / np.linalg.norm(change.base)
    np.testing.assert_allclose(np.hypot(arrows.U, arrows.V) / scale, 3 * np.abs(change.estimate), atol=1e-9)
    assert "3 times" in ax.get_title()
    np.testing.assert_array_equal(arrows.get_facecolor()[:, 1] < 0.3, change.differs)


def test_affine_displacement_keeps_grid_lines_straight(model, ax):
    base, zeros = 8 * model.mean_shape_, np.zeros(64)
    shear = Difference(base, base @ [[0, 0], [0.4, 0]], base, zeros, zeros, zeros, zeros > 0, 0.95)
    plots.deformation_grid(model, shear, magnify=1, ax=ax)
    upright = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(np.diff(upright[..., 0]) / np.diff(upright[..., 1]), 0.4, atol=1e-5)


@pytest.mark.parametrize("kind", ["surface", "cloud", "open", "landmarks"])
def test_shapes_in_3d_and_fifteen_groups(model, kind):
    rng, sphere = np.random.default_rng(0), icosphere(1)
    base, classes = sphere.vertices * [3, 2, 1] / 14, np.array([f"group {i:02}" for i in range(15)])
    topology = {"surface": Mesh(np.array(sphere.faces)), "open": Path()}.get(kind, Scatter())
    means = base + 0.01 * rng.standard_normal((15, 42, 3)) + 0.001 * rng.standard_normal((2, 30, 15, 42, 3))
    fitted = copy.copy(model)
    fitted.kind_, fitted.classes_, fitted.likelihood_ = kind, classes, replace(model.likelihood_, topology=topology)
    fitted.posterior_ = build_posterior({"group_mean": means}, {}, {"group_mean": ("group", "point", "axis")})
    fitted.draw_mean_shapes = lambda group: np.concatenate(means[:, :, list(classes).index(group)])
    fitted.compute_degrees_of_freedom = lambda group: np.inf
    change = summarize_displacement(base, means[0, :, 1] - means[0, :, 0], topology, 0.95, resistant=False)
    sample = build_specimens(means[0, 0], classes, kind, fitted.faces_)

    assert set(classes) <= set(render_texts(plots.group_means(fitted, ax=Figure().add_subplot())))
    create_views = set(render_texts(plots.difference(fitted, change, ax=Figure().add_subplot())))
    assert {"top", "side", "end"} <= create_views
    assert ("bottom" in create_views) == (kind == "surface")
    assert len(plots.deformation_grid(fitted, change, ax=Figure().add_subplot()).collections) == 9
    for function in (plots.aligned, plots.correspondence, plots.morphospace, plots.modes):
        assert np.isfinite(function(sample, ax=Figure().add_subplot()).dataLim.bounds).all()


def test_views_preserve_orientation(ax):
    for seed in range(10):
        renderer = Renderer.from_reference(
            ax, np.random.default_rng(seed).standard_normal((9, 3)), "surface", np.eye(3, dtype=int)
        )
        assert all(
            np.linalg.det(view.rotate(np.eye(3))) > 0 for view in [renderer, *renderer.create_views(opaque=True)]
        )


def test_outliers_and_mirror_images_are_named(ax):
    skulls = ps.read("examples/data/gorillas.csv")
    skulls.points[3] = skulls.points[3] * [-1, 1]
    skulls.points[7] = skulls.points[7][[1, 0, *range(2, 8)]]
    with pytest.warns(ps.DataWarning, match="mirrored"):
        labels = render_texts(plots.aligned(skulls, ax=ax))
    assert f"A: {skulls.names[7]} (outlier)" in labels
    assert f"B: {skulls.names[3]} (mirrored)" in labels


def test_labels_are_escaped():
    shapes = np.random.default_rng(0).standard_normal((5, 6, 2))
    sample = replace(build_specimens(shapes, np.array(SPECIAL_NAMES)), names=SPECIAL_NAMES)
    for function in (plots.aligned, plots.morphospace, plots.correspondence):
        assert set(SPECIAL_NAMES) <= set(render_texts(function(sample, ax=Figure().add_subplot())))
    assert set(SPECIAL_NAMES) <= set(
        render_texts(plots.confusion_matrix(SPECIAL_NAMES, SPECIAL_NAMES, ax=Figure().add_subplot()))
    )


def test_large_sample_is_subsampled_only_in_overlay(ax):
    rng = np.random.default_rng(0)
    sample = build_specimens(
        8 * np.eye(30, 2) + rng.standard_normal((10_000, 30, 2)), rng.integers(15, size=10_000), "open"
    )
    assert len(get_scatter_offsets(plots.morphospace(sample, ax=ax))) == 10_000
    assert len(ax.get_legend().get_texts()) == 15
    assert plots.aligned(sample, ax=Figure().add_subplot()).get_title() == "300 of 10,000 specimens"


def test_the_confusion_matrix_has_actual_groups_in_rows(ax):
    plots.confusion_matrix(["a", "a", "a", "b"], ["a", "b", "b", "b"], ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), [[1 / 3, 2 / 3], [0, 1]])


def test_direction_projections_match_reference_values(ax):
    plots.directions(np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]), ax=ax)
    np.testing.assert_allclose(get_scatter_offsets(ax), [[0, 0], [0, 2**0.5], [-1.5307, 0]], atol=1e-4)
    tilt = np.radians(5)
    pair = np.array([[np.cos(tilt), 0, np.sin(tilt)], [np.cos(tilt), 0, -np.sin(tilt)]])
    np.testing.assert_allclose(
        get_scatter_offsets(plots.directions(pair, ax=Figure().add_subplot())), [[0, 5], [0, -5]], atol=0.01
    )
    with pytest.raises(ps.InputError, match="two or three dimensions"):
        plots.directions(np.eye(4), ax=ax)
