import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import preshape as ps

pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning", "ignore::preshape.DataWarning")

WING = np.array([[0, 0], [3, 0.2], [5, 1], [4, 2], [1.5, 1.6], [2.5, 0.9]])
GROUPS = np.arange(12) % 2


def simulate_wings(seed, count=12, mirrored_count=0):
    points = WING + 0.05 * np.random.default_rng(seed).normal(size=(count, *WING.shape))
    points[::2, 2, 1] += 0.4
    mask = np.arange(count) >= count - mirrored_count
    return np.where(mask[:, None, None], points * [-1, 1], points), mask


def align(points, **options):
    return ps.estimate_shapes(points, kind="landmarks", **options)


@pytest.mark.parametrize(("count", "mirrored_count"), [(12, 0), (12, 1), (12, 5), (4, 1), (300, 1), (300, 140)])
def test_minority_is_mirrored(count, mirrored_count):
    points, expected = simulate_wings(0, count, mirrored_count)
    assert_array_equal(align(points).mirrored, expected)


def test_equal_split_mirrors_one_handedness():
    points, mask = simulate_wings(0, 12, 6)
    assert len(set(align(points).mirrored ^ mask)) == 1


@pytest.mark.parametrize("options", [{"reflect": False}, {"upright": True}])
def test_handedness_is_kept_on_request(options):
    points, expected = simulate_wings(0, 12, 4)
    result = align(points, **options)
    assert not result.mirrored.any()
    assert_array_equal(result.likely_mirrored, expected)


@pytest.mark.parametrize("count", [8, 24])
def test_symmetric_population_with_dominant_bending_is_not_mirrored(count):
    rng, positions = np.random.default_rng(0), np.linspace(-1, 1, 6)
    line, bend = np.c_[positions, 0 * positions], np.c_[0 * positions, positions**2]
    samples = (
        line + 0.2 * rng.normal(size=(count, 1, 1)) * bend + 0.01 * rng.normal(size=(count, 6, 2)) for _ in range(100)
    )
    assert sum(align(sample).mirrored.any() for sample in samples) <= 3


def test_coplanar_landmarks_in_3d_are_not_mirrored():
    assert not align(np.pad(simulate_wings(0)[0], ((0, 0), (0, 0), (0, 1)))).mirrored.any()


def test_fit_equals_that_of_the_unmirrored_sample():
    (clean, _), (mixed, mask) = simulate_wings(0), simulate_wings(0, 12, 5)
    expected, actual = (ps.HierarchicalShapeModel(target_ess=20, random_state=0).fit(x, GROUPS) for x in (clean, mixed))
    assert_array_equal(actual.mirrored_, mask)
    assert_allclose(actual.group_means_, expected.group_means_, atol=1e-9)
    assert_allclose(actual.fitted_, mixed, atol=0.02)
    assert_array_equal(expected.predict(simulate_wings(1, 12, 6)[0]), GROUPS)


def test_invalid_reflect_raises():
    with pytest.raises(ps.InputError, match="reflect must be 'auto', True or False, not 'yes'"):
        ps.HierarchicalShapeModel(reflect="yes").fit(simulate_wings(0)[0])


@pytest.mark.slow
def test_tests_and_mixtures_ignore_which_specimens_are_mirrored():
    (clean, _), (mixed, mask) = simulate_wings(0), simulate_wings(0, 12, 5)
    expected, actual = (ps.permutation_test(x, GROUPS, random_state=0) for x in (clean, mixed))
    assert actual.statistic == pytest.approx(expected.statistic)
    assert_array_equal(actual.mirrored, mask)
    classifier = ps.DPClassifier(n_draws=50, random_state=0).fit(mixed, GROUPS)
    assert_array_equal(classifier.mirrored_, mask)
    assert_allclose(classifier.predict_proba(mixed), classifier.predict_proba(clean), atol=1e-9)
