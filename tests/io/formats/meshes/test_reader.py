import struct
from functools import partial

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

import preshape as ps
from preshape.io import write_mesh

SPHERE = trimesh.creation.icosphere(1)
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.5]])
VERTEX_ROWS = "0 0 0\n1 0 0\n1 1 0\n0 1 0.5\n"
PLY = "ply\nformat ascii 1.0\nelement vertex 4\n" + "".join(f"property float {axis}\n" for axis in "xyz")
PLY_SQUARE = f"{PLY}element face 1\nproperty list uchar int vertex_indices\nend_header\n{VERTEX_ROWS}4 0 1 2 3\n"


def format_vtk(cells, dataset="POLYDATA"):
    return f"# vtk DataFile Version 4.2\ntitle\nASCII\nDATASET {dataset}\nPOINTS 4 float\n{VERTEX_ROWS}{cells}"


def normalize_faces(faces):
    """The faces as a set, each starting at its lowest index and keeping its winding."""
    return {tuple(np.roll(face, -np.argmin(face))) for face in faces}


@pytest.mark.parametrize("suffix", ["ply", "stl", "obj", "off"])
def test_trimesh_exports_are_read_with_shared_vertices(tmp_path, suffix):
    SPHERE.export(tmp_path / f"a.{suffix}")
    data = ps.read(tmp_path / f"a.{suffix}")
    assert (data.kind, len(data[0])) == ("surface", len(SPHERE.vertices))
    assert_allclose(data[0][data.faces[0]], SPHERE.triangles, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ply", PLY_SQUARE),
        ("a.off", f"OFF 4 1 0\n# corners\n{VERTEX_ROWS}4 0 1 2 3 255 0 0\n"),
        ("a.obj", "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 1 1 0\nf -3/1 -2/2 -1/3\nv 0 1 0.5\nv -0 0 0\nf 5//1 3//1 4//1\n"),
        (
            "a.vtk",
            format_vtk("POLYGONS 1 5\n4 0 1 2 3\nPOINT_DATA 4\nSCALARS a float\nLOOKUP_TABLE default\n1 2 3 4\n"),
        ),
        ("a.vtk", format_vtk("TRIANGLE_STRIPS 1 5\n4 1 2 0 3\n")),
        (
            "a.vtk",
            format_vtk(
                "METADATA\n\nPOLYGONS 3 6\nOFFSETS vtktypeint64\n0 3 6\nCONNECTIVITY vtktypeint64\n0 1 2 0 2 3\n"
            ),
        ),
        ("a.vtk", format_vtk("CELLS 2 8\n2 0 1\n4 0 1 2 3\nCELL_TYPES 2\n3\n9\n", "UNSTRUCTURED_GRID")),
        (
            "a.vtk",
            b"# vtk DataFile Version 4.2\n3D Slicer output. SPACE=RAS\nBINARY\nDATASET POLYDATA\nPOINTS 4 float\n"
            + (SQUARE * [-1, -1, 1]).astype(">f4").tobytes()
            + b"\nPOLYGONS 1 5\n"
            + np.array([4, 0, 1, 2, 3], ">i4").tobytes(),
        ),
    ],
)
def test_encodings_of_one_quad_agree(read, name, content):
    data = read(name, content)
    assert_array_equal(data[0], SQUARE)
    assert normalize_faces(data.faces[0]) == {(0, 1, 2), (0, 2, 3)}


@pytest.mark.parametrize("suffix", ["ply", "vtk", "obj", "off"])
def test_written_meshes_and_clouds_read_back_exactly(tmp_path, suffix):
    write_mesh(tmp_path / f"mesh.{suffix}", SPHERE.vertices, SPHERE.faces, SPHERE.vertices[:, 0])
    write_mesh(tmp_path / f"cloud.{suffix}", SPHERE.vertices)
    mesh, cloud = (ps.read(tmp_path / f"{name}.{suffix}") for name in ("mesh", "cloud"))
    assert_array_equal([mesh[0], cloud[0]], [SPHERE.vertices] * 2)
    assert_array_equal(mesh.faces[0], SPHERE.faces)
    assert (cloud.kind, cloud.faces) == ("cloud", None)
    with pytest.warns(ps.DataWarning, match="all are read as point clouds"):
        assert ps.read(tmp_path).faces is None


def test_stl_is_written_without_values(tmp_path):
    with pytest.raises(ps.InputError, match="without values"):
        write_mesh(tmp_path / "a.stl", SPHERE.vertices, SPHERE.faces, SPHERE.vertices[:, 0])
    write_mesh(tmp_path / "a.stl", SPHERE.vertices, SPHERE.faces)
    data = ps.read(tmp_path / "a.stl")
    assert_allclose(data[0][data.faces[0]], SPHERE.triangles)


def test_values_are_stored_and_colored_blue_to_red(tmp_path):
    values = [-2, 0, 0.5, 2]
    write_mesh(tmp_path / "a.ply", SQUARE, [[0, 1, 2], [0, 2, 3]], values)
    mesh = trimesh.load(tmp_path / "a.ply", process=False)
    assert mesh.metadata["_ply_raw"]["vertex"]["data"]["quality"].ravel().tolist() == values
    assert mesh.visual.vertex_colors[[0, 3], :3].argmax(axis=1).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", PLY_SQUARE.removesuffix("4 0 1 2 3\n"), "line 13.*truncated"),
        ("a.ply", PLY_SQUARE.removesuffix(" 3\n"), "truncated"),
        ("a.ply", PLY_SQUARE.replace("vertex 4", "vertex 4000000000"), "truncated"),
        ("a.ply", SPHERE.export(file_type="ply")[:-5], "truncated"),
        ("a.stl", SPHERE.export(file_type="stl")[:-5], "truncated"),
        ("a.stl", SPHERE.export(file_type="stl_ascii")[:900], "truncated"),
        ("a.off", f"OFF\n4 2 0\n{VERTEX_ROWS}3 0 1 2\n", "line 7.*truncated"),
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "triangle 1 uses a vertex"),
        ("a.obj", "v 0 0 0\nv 0 nan 0\n", "vertex 2"),
        ("a.vtk", format_vtk("POLYGONS 2 8\n3 0 1 2\n"), "line 11.*truncated"),
        ("a.vtk", format_vtk("CELLS 1 5\n4 0 1 2 3\nCELL_TYPES 1\n10\n", "UNSTRUCTURED_GRID"), "not a surface"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_invalid_file_raises_input_error(read, name, content, message):
    with pytest.raises(ps.InputError, match=f"{name}: .*{message}"):
        read(name, content)


def encode_values(values, dtype, is_binary):
    return np.array(values, dtype).tobytes() if is_binary else " ".join(map(str, values)).encode() + b"\n"


def encode_ply(vertices, cells, encoding="ascii", element="face"):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment end_header follows\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element {element} {len(cells)}\nproperty list int int vertex_indices\nproperty uchar red\nend_header\n"
    )
    order, is_binary = ">" if "big" in encoding else "<", encoding != "ascii"
    rows = [encode_values(vertex, f"{order}f4", is_binary) for vertex in vertices]
    for cell in cells:
        rows += [encode_values([len(cell), *cell], f"{order}i4", is_binary), encode_values([9], "u1", is_binary)]
    return header.encode() + b"".join(rows)


def encode_vtk(vertices, cells, version="4.2", is_binary=False, section="POLYGONS"):
    def encode_array(header, values, dtype):
        return f"{header}\n".encode() + encode_values(values, dtype, is_binary) + b"\n"

    content = f"# vtk DataFile Version {version}\n\n{'BINARY' if is_binary else 'ASCII'}\nDATASET POLYDATA\n".encode()
    content += encode_array("FIELD FieldData 1\nTime 1 1 double", [0.5], ">f8")
    content += encode_array(f"POINTS {len(vertices)} float", np.ravel(vertices), ">f4")
    if version == "4.2":
        values = [value for cell in cells for value in (len(cell), *cell)]
        return content + encode_array(f"{section} {len(cells)} {len(values)}", values, ">i4")
    offsets = np.cumsum([0, *map(len, cells)])
    content += encode_array(f"{section} {len(offsets)} {offsets[-1]}\nOFFSETS vtktypeint64", offsets, ">i8")
    return content + encode_array("CONNECTIVITY vtktypeint64", np.concatenate(cells), ">i8")


def format_rows(rows, prefix=""):
    return "".join(f"{prefix}{' '.join(map(str, row))}\n" for row in rows)


def encode_off(vertices, cells, separator="\n"):
    rows = format_rows([*vertices, *([len(cell), *cell] for cell in cells)]).replace("\n", separator)
    return f"OFF\n{len(vertices)} {len(cells)} 0\n{rows}".encode()


def encode_binary_off(vertices, cells):
    values = [value for cell in cells for value in (len(cell), *cell, 0)]
    header = b"OFF BINARY\n" + struct.pack(">3i", len(vertices), len(cells), 0)
    return header + encode_values(vertices, ">f4", True) + encode_values(values, ">i4", True)


def encode_obj(vertices, cells, keyword="f"):
    return (format_rows(vertices, "v ") + format_rows([np.add(cell, 1) for cell in cells], f"{keyword} ")).encode()


def encode_stl(vertices, cells):
    loops = (format_rows(np.array(vertices)[cell], "vertex ") for cell in cells)
    facets = "".join(f"facet normal 0 0 0\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
    return f"solid vertex\n{facets}endsolid".encode()


PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
VTK_ENCODINGS = [{"version": version, "is_binary": flag} for version in ("4.2", "5.1") for flag in (False, True)]
ENCODERS = [
    *(("a.ply", partial(encode_ply, encoding=encoding)) for encoding in PLY_ENCODINGS),
    *(("a.vtk", partial(encode_vtk, **options)) for options in VTK_ENCODINGS),
    ("a.off", encode_off),
    ("a.off", partial(encode_off, separator=" ")),
    ("a.off", encode_binary_off),
    ("a.stl", encode_stl),
    ("a.obj", encode_obj),
]
# An L of area 5, a concave quad of area 1 and a triangle of area 1.5, in the plane y = 0.
PLANAR = [[x, 0, z] for x, z in [(0, 0), (3, 0), (3, 1), (1, 1), (1, 3), (0, 3), (0, -1), (3, 3), (5, 1), (3.5, 1.5)]]
MIXED_FACES = [[2, 3, 4, 5, 0, 1], [2, 8, 9, 7], [0, 6, 1]]


@pytest.mark.parametrize(("name", "encode"), ENCODERS)
@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("winding", [1, -1])
def test_mixed_and_concave_faces_keep_area_and_winding(read, name, encode, shift, winding):
    data = read(name, encode(PLANAR, [np.roll(polygon, shift)[::winding] for polygon in MIXED_FACES]))
    mesh = trimesh.Trimesh(data[0], data.faces[0], process=False)
    assert mesh.area == pytest.approx(7.5)
    assert_allclose(mesh.face_normals, [[0, -winding, 0]] * 7, atol=1e-12)


@pytest.mark.parametrize(("name", "encode"), ENCODERS[:-1])
def test_every_truncation_within_the_faces_is_rejected(read, name, encode):
    content = encode(PLANAR, MIXED_FACES)
    start = content.index(b"POLYGONS") + 1 if name == "a.vtk" else 1
    for end in range(start, len(content.rstrip()) - 1):
        with pytest.raises(ps.InputError):
            read(name, content[:end])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ply", PLY_SQUARE.replace("\n", "\r")),
        ("a.ply", PLY_SQUARE.replace("\n", "\r\n\r\n")),
        ("a.ply", PLY_SQUARE.replace(VERTEX_ROWS, VERTEX_ROWS.replace("\n", " "))),
        ("a.ply", encode_ply(SQUARE, [[0, 1, 2, 3]], "binary_little_endian") + b"\n"),
        ("a.ply", PLY_SQUARE.replace("end_header", "element edge 0\nproperty int vertex1\nend_header")),
        ("a.vtk", format_vtk("LINES 0 0\nVERTICES 1 2\n1 0\npolygons 1 5 4 0 1 2 3").replace("\n", "\r\n")),
        ("a.vtk", format_vtk("CELLS 1 5\n4 0 1 3 2\nCELL_TYPES 1\n8\n", "UNSTRUCTURED_GRID")),
        ("a.vtk", format_vtk("POLYGONS 1 5\n4 0 1 2 3\n").replace("\n", "\r")),
        ("a.stl", encode_stl(SQUARE, [[0, 1, 2, 3]]).upper()),
        ("a.stl", trimesh.Trimesh(SQUARE, [[0, 1, 2], [0, 2, 3]]).export(file_type="stl") + bytes(100)),
        ("a.obj", b"# C:\\meshes\\\n" + encode_obj(SQUARE, []) + b"f 1 2 \\\n3 4"),
    ],
    ids=lambda value: str(value)[:5],
)
def test_unusual_valid_layouts_are_read(read, name, content):
    data = read(name, content)
    assert_array_equal(data[0], SQUARE)
    assert normalize_faces(data.faces[0]) == {(0, 1, 2), (0, 2, 3)}


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        *(
            (
                "a.vtk",
                partial(
                    encode_vtk, cells=[[0, 1, 2, 3, 3, 2, 2, 3, 4], [4, 3, 5]], section="TRIANGLE_STRIPS", **options
                ),
            )
            for options in VTK_ENCODINGS
        ),
        *(
            (
                "a.ply",
                partial(encode_ply, cells=[[0, 1, 2, 3, 4, -1, 4, 3, 5, -1]], encoding=encoding, element="tristrips"),
            )
            for encoding in PLY_ENCODINGS
        ),
    ],
)
def test_triangle_strips_have_consistent_winding_and_no_degenerate_faces(read, name, encode):
    faces = read(name, encode([[index // 2, index % 2, 0] for index in range(6)])).faces[0]
    assert len(faces) == 4
    assert normalize_faces(faces) == {(0, 1, 2), (1, 3, 2), (2, 3, 4), (3, 5, 4)}


CURVE = np.array([[0, 0, 0], [2, 0, 0], [3, 1, 1], [2, 3, 1], [0, 2, 0]])
LINE_ENCODERS = [
    *(("a.vtk", partial(encode_vtk, section="LINES", **options)) for options in VTK_ENCODINGS),
    ("a.obj", partial(encode_obj, keyword="l")),
]


@pytest.mark.parametrize(("name", "encode"), LINE_ENCODERS)
@pytest.mark.parametrize(
    ("kind", "polylines"),
    [
        ("open", [[0, 1, 2, 3, 4]]),
        ("closed", [[0, 1, 2, 3, 4, 0]]),
        ("open", [[2, 3], [1, 0], [4, 3], [1, 2]]),
        ("closed", [[0, 1], [3, 2], [0, 4], [3, 4], [2, 1], [1, 0]]),
        ("closed", [[0, 1, 2], [0, 4, 3, 2]]),
    ],
)
def test_lines_are_ordered_by_connectivity(read, name, encode, kind, polylines):
    order = np.array([3, 0, 4, 1, 2])
    shared = encode(CURVE[order], [order.argsort()[line] for line in polylines])
    indices = np.concatenate(polylines)
    duplicated = encode(CURVE[indices], np.split(np.arange(len(indices)), np.cumsum([*map(len, polylines)])[:-1]))
    for content in (shared, duplicated):
        data = read(name, content)
        assert data.kind == kind
        assert_array_equal(data[0], CURVE)


@pytest.mark.parametrize("polylines", [[[0, 1, 2], [1, 3, 4]], [[0, 1, 2], [3, 4]]])
def test_branching_or_separate_lines_are_a_cloud(read, polylines):
    with pytest.warns(ps.DataWarning, match="single unbranched curve"):
        assert read("a.vtk", encode_vtk(CURVE, polylines, section="LINES")).kind == "cloud"


def create_sphere(radius, x):
    return trimesh.creation.icosphere(2, radius).apply_translation([x, 0, 0])


@pytest.mark.parametrize("suffix", ["ply", "stl", "obj", "off"])
@pytest.mark.parametrize(("radius", "x"), [(0.1, 6), (0.3, 3), (0.05, 1.15), (0.2, 0)])
def test_detached_fragment_is_dropped(read, suffix, radius, x):
    specimen = create_sphere(1, 0)
    with pytest.warns(ps.DataWarning, match="fragments"):
        data = read(f"a.{suffix}", (create_sphere(radius, x) + specimen).export(file_type=suffix))
    assert len(data[0]) == len(specimen.vertices)
    assert_allclose(data[0][data.faces[0]], specimen.triangles, atol=1e-7)


def test_large_or_adjoining_components_are_kept(read):
    mesh = create_sphere(1, 0) + create_sphere(0.7, -3) + create_sphere(0.2, 1.22) + create_sphere(0.1, 1.54)
    assert_array_equal(read("a.ply", mesh.export(file_type="ply")).faces[0], mesh.faces)


def test_triangle_soup_is_one_component(read):
    vertices = create_sphere(1, 0).triangles.reshape(-1, 3) ** 3
    assert len(read("a.off", encode_off(vertices, np.arange(len(vertices)).reshape(-1, 3)))[0]) == len(vertices)


def test_only_distant_unreferenced_vertices_are_dropped(read):
    with pytest.warns(ps.DataWarning, match="fragments"):
        data = read("a.off", encode_off([[50, 0, 0], *SQUARE], [[1, 2, 3]]))
    assert_array_equal(data[0], SQUARE)
    assert data.faces[0].tolist() == [[0, 1, 2]]
