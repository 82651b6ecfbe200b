from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import preshape as ps
from preshape.io.validation import to_dataset
from preshape.registration.surfaces import Surface


def build_mesh(position, rng, side=21):
    """An open, asymmetric sheet with a bump, in irregular triangles of random winding."""
    u, v = np.meshgrid(np.linspace(0, 1, side) ** rng.uniform(0.7, 1.5), np.linspace(0, 1, side), indexing="ij")
    x, y = 3 * u.ravel(), (v * (2 - u)).ravel()
    z = 0.6 * np.exp(-((x - position) ** 2 + (y - 0.8) ** 2) / 0.3)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corners + np.array([0, 1, side]), corners + np.array([1, side + 1, side])])
    return np.c_[x, y, z], rng.permuted(faces, axis=1)


def simulate_meshes(seed):
    rng, positions = np.random.default_rng(seed), np.r_[np.linspace(0.9, 1.05, 4), np.linspace(1.35, 1.5, 4)]
    rotations = Rotation.random(8, rng=rng).as_matrix()
    meshes = [build_mesh(position, rng) for position in positions]
    data = to_dataset(
        [(vertices @ rotation, faces) for (vertices, faces), rotation in zip(meshes, rotations, strict=True)]
    )
    return replace(data, groups=np.repeat(["near", "far"], 4)), rotations, positions


@pytest.mark.slow
def test_meshes_correspond_in_any_pose_and_winding():
    data, rotations, positions = simulate_meshes(0)
    model = ps.HierarchicalShapeModel(n_points=96, rank=48, target_ess=40, random_state=0).fit(data)
    points = model.fitted_ @ rotations.mT
    top = points[:, :, 2].mean(axis=0).argmax()
    assert model.kind_ == "surface" and len(np.unique(model.faces_)) > 90
    assert np.median(points.std(axis=0)) < 0.05
    assert np.polyfit(positions, points[:, top, 0], 1)[0] > 0.6
    assert points[:, :, 2].mean(axis=0)[np.abs(model.compare("near", "far").estimate).argmax()] > 0.15
    new = simulate_meshes(1)[0]
    assert list(model.predict(new)) == list(new.groups)


def test_clouds_are_registered_from_any_pose():
    data, rotations, _ = simulate_meshes(0)
    prepared = ps.HierarchicalShapeModel(n_points=96, reflect=False).register(data).prepared
    clouds = replace(data, faces=None, points=list(prepared.specimens.points))
    points = ps.HierarchicalShapeModel("cloud", n_points=96).register(clouds).matches.points @ rotations.mT
    assert np.median(points.std(axis=0)) < 0.05


def test_patch_areas_do_not_depend_on_the_triangulation():
    meshes = [build_mesh(1, np.random.default_rng(seed), side) for seed, side in ((0, 30), (1, 80))]
    prepared = Surface(64).prepare(to_dataset(meshes))
    areas = prepared.specimens.weights.sum(axis=1) * prepared.radii**2
    assert areas[0] == pytest.approx(areas[1], rel=0.01) and 4.5 < areas[0] < 5.2  # the flat sheet has 4.5


@pytest.mark.parametrize(
    ("faces", "cause"),
    [([[0, 1, 999]], "outside"), ([[0, 1, 1]], "no area"), ([[0, 1, 2, 3]], "triangles"), ([], "no faces")],
)
def test_invalid_mesh_raises_with_specimen_name(faces, cause):
    data = simulate_meshes(0)[0]
    data.faces[3] = np.array(faces, int)
    with pytest.raises(ps.InputError, match=f"specimen '3'.*{cause}"):
        ps.HierarchicalShapeModel().fit(data)
