import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw, ImageOps

import preshape as ps
from preshape.io.formats.images import silhouette

ROW, COLUMN = np.mgrid[:80, :100]
DISC = np.hypot(COLUMN - 30, ROW - 25) <= 18


@pytest.fixture
def read_image(tmp_path):
    def save_and_read(pixels, name="a.png", save_options=None, **options):
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        image.save(tmp_path / name, **save_options or {})
        return ps.read(tmp_path / name, **options)

    return save_and_read


def compute_signed_area(outline):
    x, y = outline.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def paint_mask(mask, inside, outside, dtype=np.uint8):
    return np.array([outside, inside], dtype)[mask.astype(int)]


SPECKLED = (DISC & (np.hypot(COLUMN - 32, ROW - 25) > 4)) | ((ROW % 20 == 10) & (COLUMN > 60)) | (ROW + COLUMN < 2)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", paint_mask(DISC, 0, 255)),
        ("a.png", paint_mask(DISC, 1, 0)),
        ("a.png", DISC),
        ("a.tif", paint_mask(DISC, 40_000, 300, np.uint16)),
        ("a.JPG", paint_mask(DISC, (30, 120, 20), (240, 240, 230))),
        ("a.png", paint_mask(DISC, (0, 0, 0, 255), (0, 0, 0, 0))),
        ("a.gif", paint_mask(DISC, (200, 0, 0), (255, 255, 255))),
        ("a.bmp", paint_mask(SPECKLED, 0, 255)),
    ],
)
def test_disc_is_traced_counterclockwise_with_y_upward(read_image, name, pixels):
    data = read_image(pixels, name)
    assert np.abs(np.linalg.norm(data[0] - [30, 79 - 25], axis=1) - 18).max() < 0.75
    assert compute_signed_area(data[0]) == pytest.approx(DISC.sum(), rel=0.01)
    assert (data.kind, data.names, data.sizes_known) == ("closed", ["a"], False)


def test_antialiased_edges_have_subpixel_accuracy(read_image):
    coverage = np.clip(18.3 - np.hypot(COLUMN - 30, ROW - 25) + 0.5, 0, 1)
    outline = read_image((255 * coverage).astype(np.uint8))[0]
    assert np.abs(np.linalg.norm(outline - [30, 54], axis=1) - 18.3).max() < 0.12


@pytest.mark.parametrize("crop", [np.s_[25:], np.s_[9:42, 14:47]])
@pytest.mark.parametrize("inside", [0, 255])
def test_object_that_touches_the_edge_is_closed_along_it(read_image, crop, inside):
    data = read_image(paint_mask(DISC[crop], inside, 255 - inside))
    assert compute_signed_area(data[0]) == pytest.approx(DISC[crop].sum(), rel=0.01)
    assert "touches the edge" in data.notes[0]


def test_exif_rotation_is_applied(read_image):
    exif = Image.Exif()
    exif[0x0112] = 6
    outline = read_image(np.rot90(paint_mask(DISC, 0, 255)), "a.jpg", {"exif": exif})[0]
    assert outline.mean(axis=0) == pytest.approx([30, 54], abs=0.3)


def test_unusable_images_raise_input_error(read_image, save, tmp_path, monkeypatch):
    with pytest.raises(ps.InputError, match=r"a\.png: the image is blank"):
        read_image(ROW < 0)
    with pytest.raises(ps.InputError, match="too few"):
        read_image((ROW == 9) & (COLUMN == 9))
    read_image(DISC)
    with pytest.raises(ps.InputError, match="truncated"):
        ps.read(save("b.png", (tmp_path / "a.png").read_bytes()[:80]))
    monkeypatch.setattr(silhouette, "MAX_PIXELS", 7999)
    with pytest.raises(ps.InputError, match="100 by 80 pixels exceed the limit"):
        read_image(DISC)


ELLIPSE_SIZE = (201, 101)


@pytest.fixture
def read_outline(read_image):
    def read_without_warnings(*arguments, **options):
        with warnings.catch_warnings(action="ignore", category=ps.DataWarning):
            return read_image(*arguments, **options)[0]

    return read_without_warnings


def draw_ellipse(fill="black", background="white", mode="RGB"):
    image = Image.new(mode, (300, 200), background)
    ImageDraw.Draw(image).ellipse((50, 50, 250, 150), fill)
    return image


def assert_is_ellipse(outline, tolerance=2):
    assert_allclose(np.ptp(outline, axis=0), ELLIPSE_SIZE, atol=tolerance)
    assert compute_signed_area(outline) == pytest.approx(np.pi / 4 * np.prod(ELLIPSE_SIZE), rel=0.02)
    x, y = ((outline - (outline.min(axis=0) + outline.max(axis=0)) / 2) / ELLIPSE_SIZE * 2).T
    assert np.abs(np.hypot(x, y) - 1).max() < (tolerance + 1) / 50


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
@pytest.mark.parametrize("dpi", [(200, 100), (100, 300), (300, 300)])
def test_resolution_tags_scale_y(read_image, suffix, dpi):
    outline = read_image(draw_ellipse(), f"a.{suffix}", {"dpi": dpi})[0]
    assert_is_ellipse(outline / [1, dpi[0] / dpi[1]])


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_resolution_refers_to_stored_axes_under_exif_orientation(read_image, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    outline = read_image(draw_ellipse(mode="L"), f"a.{suffix}", {"dpi": (200, 100), "exif": exif})[0]
    width, height = np.ptp(outline, axis=0)
    assert width / height == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_exif_resolution_without_unit_scales_y(read_image, suffix):
    exif = Image.Exif()
    exif.update({0x011A: 2, 0x011B: 1, 0x0128: 1})
    assert_is_ellipse(read_image(draw_ellipse(), f"a.{suffix}", {"exif": exif})[0] / [1, 2])


@pytest.mark.parametrize("hidden_color", [(0, 0, 0, 0), (255, 255, 255, 0)])
@pytest.mark.parametrize("colors", [("black", "white"), ("white", "black"), ("green", "gray")])
@pytest.mark.parametrize("margins", [10, 200, (1, 0, 0, 0), (0, 40, 5, 0)])
def test_transparent_margin_is_ignored(read_image, hidden_color, colors, margins):
    assert_is_ellipse(read_image(ImageOps.expand(draw_ellipse(*colors, "RGBA"), margins, hidden_color))[0])


@pytest.mark.parametrize("expand", [False, True])
def test_transparent_corners_of_rotated_image_are_ignored(read_image, expand):
    outline = read_image(draw_ellipse(mode="RGBA").rotate(20, Image.Resampling.BICUBIC, expand))[0]
    cosine, sine = np.cos(np.radians(20)), np.sin(np.radians(20))
    assert_is_ellipse(outline @ [[cosine, -sine], [sine, cosine]])


@pytest.mark.parametrize(("fill", "foreground"), [("tan", None), ("tan", "light"), ("black", "dark"), ("#0006", None)])
def test_cutout_is_traced_by_its_opacity(read_image, fill, foreground):
    image = draw_ellipse(fill, (0, 0, 0, 0), "RGBA")
    if fill == "tan":
        ImageDraw.Draw(image).ellipse((120, 70, 180, 130), "black")
    assert_is_ellipse(read_image(image, foreground=foreground)[0])


def test_white_cutout_around_dark_object_requires_foreground(read_image):
    image = draw_ellipse("white", (0, 0, 0, 0), "RGBA")
    ImageDraw.Draw(image).ellipse((120, 70, 180, 130), "black")
    with pytest.raises(ps.InputError, match="foreground='dark'"):
        read_image(image)
    assert_is_ellipse(read_image(image, foreground="light")[0])
    assert_allclose(np.ptp(read_image(image, foreground="dark")[0], axis=0), 61)


@pytest.mark.parametrize("foreground", [None, "dark"])
@pytest.mark.parametrize("borders", [[(2, "black")], [(30, "black")], [(20, "gray")], [(3, "black"), (10, "white")]])
def test_opaque_frame_is_ignored(read_outline, borders, foreground):
    image = draw_ellipse()
    for width, color in borders:
        image = ImageOps.expand(image, width, color)
    assert_is_ellipse(read_outline(image, foreground=foreground))


def test_small_rectangle_with_hole_requires_foreground(read_image, read_outline):
    image = ImageOps.expand(draw_ellipse(), 150, "black")
    with pytest.raises(ps.InputError, match=r"backdrop.*foreground="):
        read_image(image)
    assert_is_ellipse(read_outline(image, foreground="dark"))
    assert_allclose(np.ptp(read_outline(image, foreground="light"), axis=0), image.size - np.array(300))


LINES = [
    (212, 0, 212, 200),
    (150, 0, 150, 200),
    (0, 90, 300, 90),
    (0, 0, 300, 200),
    (0, 70, 300, 110),
    (90, 15, 130, 185),
]


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("width", [1, 2, 6])
@pytest.mark.parametrize("color", ["white", "#ffc8c8", "gray", "red", "black"])
def test_line_across_silhouette_is_ignored(read_outline, line, width, color):
    image = draw_ellipse()
    ImageDraw.Draw(image).line(line, color, width)
    assert_is_ellipse(read_outline(image), tolerance=3)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("color", ["white", "black"])
def test_grid_across_silhouette_is_ignored(read_outline, name, color):
    image = draw_ellipse("white", "black")
    for offset in range(25, 300, 45):
        ImageDraw.Draw(image).line((offset, 0, offset, 200), color, 2)
        ImageDraw.Draw(image).line((0, offset, 300, offset), color, 2)
    assert_is_ellipse(read_outline(image, name), tolerance=3)


def test_stalk_is_kept_even_if_cut_by_line(read_image, read_outline):
    image = draw_ellipse()
    ImageDraw.Draw(image).line((0, 100, 60, 100), "black", 3)
    assert np.ptp(read_image(image)[0][:, 0]) == 251
    ImageDraw.Draw(image).line((35, 0, 35, 200), "white", 2)
    assert np.ptp(read_outline(image)[:, 0]) == 251


def test_pixel_value_keeps_collinear_spines(read_image):
    image = draw_ellipse(mode="L")
    ImageDraw.Draw(image).line((10, 100, 290, 100), "black", 3)
    assert np.ptp(read_image(image, foreground=0)[0][:, 0]) == 281


@pytest.mark.parametrize("box", [(100, 153, 200, 195), (254, 80, 294, 120), (146, 40, 152, 46), (60, 2, 240, 46)])
def test_nearby_object_is_not_joined(read_outline, box):
    image = draw_ellipse()
    ImageDraw.Draw(image).ellipse(box, "black")
    assert_array_equal(read_outline(image), read_outline(draw_ellipse()))


@pytest.mark.parametrize(
    ("name", "mode", "background", "first", "second"),
    [
        ("a.png", "L", 0, 1, 2),
        ("a.png", "L", 0, 1, 255),
        ("a.png", "L", 0, 255, 40),
        ("a.png", "L", 255, 0, 170),
        ("a.jpg", "L", 255, 0, 170),
        ("a.tif", "I;16", 0, 3, 1000),
        ("a.png", "P", "black", "maroon", "yellow"),
        ("a.png", "RGB", "black", "blue", "yellow"),
        ("a.png", "RGB", "white", "blue", "yellow"),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_adjacent_labels_are_merged(read_image, name, mode, background, first, second, is_nested):
    image = draw_ellipse(first, background, mode)
    if is_nested:
        ImageDraw.Draw(image).ellipse((90, 60, 210, 140), second)
    else:
        ImageDraw.Draw(image).pieslice((50, 50, 250, 150), 90, 270, second)
    with pytest.warns(ps.DataWarning, match="several labels"):
        assert_is_ellipse(read_image(image, name)[0])


def test_separate_labels_require_foreground(read_image):
    mask = (DISC + 2 * DISC[::-1, ::-1]).astype(np.uint8)
    with pytest.raises(ps.InputError, match=r"labels 1, 2.*foreground="):
        read_image(mask)
    assert_allclose(read_image(mask, foreground=1)[0].mean(axis=0), [30, 54])
    assert_allclose(read_image(mask, foreground=2)[0].mean(axis=0), [69, 25])
    with pytest.raises(ps.InputError, match=r"foreground=3.*0, 1, 2"):
        read_image(mask, foreground=3)


def test_pale_shadow_is_background(read_image):
    image = Image.new("L", (300, 200), 255)
    ImageDraw.Draw(image).ellipse((60, 60, 260, 160), 225)
    ImageDraw.Draw(image).ellipse((50, 50, 250, 150), 0)
    assert_is_ellipse(read_image(image)[0])


def test_uneven_illumination_is_subtracted(read_image):
    pixels = np.linspace(90, 250, 300) - 80 * (np.asarray(draw_ellipse(mode="L")) == 0)
    assert_is_ellipse(read_image((pixels + np.random.default_rng(0).normal(0, 1, pixels.shape)).astype(np.uint8))[0])


def test_second_large_object_warns(read_image):
    with pytest.warns(ps.DataWarning, match="more than one large object"):
        read_image(DISC | DISC[::-1, ::-1])


def test_ambiguous_background_requires_foreground(read_image):
    with pytest.raises(ps.InputError, match="foreground="):
        read_image(COLUMN < 40)
    assert read_image(COLUMN < 40, foreground="light")[0][:, 0].max() == 39.5
    assert read_image(COLUMN < 40, foreground="dark")[0][:, 0].min() == 39.5


@pytest.mark.parametrize("box", [(120, 158, 180, 162), (0, 156, 300, 157), (258, 70, 262, 130)])
def test_scale_bar_is_not_joined(read_image, box):
    image = draw_ellipse()
    ImageDraw.Draw(image).rectangle(box, "black")
    assert_array_equal(read_image(image)[0], read_image(draw_ellipse())[0])


@pytest.mark.parametrize("color", ["white", "black"])
def test_curved_line_is_ignored(read_outline, color):
    image = draw_ellipse()
    ImageDraw.Draw(image).arc((-200, -100, 170, 300), -90, 90, color, 2)
    assert_is_ellipse(read_outline(image), tolerance=3)


def test_line_with_more_contrast_than_the_object_is_ignored(read_outline):
    image = draw_ellipse(210, 255, "L")
    ImageDraw.Draw(image).line((150, 0, 150, 200), 0, 4)
    assert_is_ellipse(read_outline(image))


def test_noisy_object_with_two_tones_is_whole(read_outline):
    image = draw_ellipse(170, 240, "L")
    ImageDraw.Draw(image).ellipse((90, 60, 210, 140), 20)
    pixels = (image + np.random.default_rng(0).normal(0, 3, (200, 300))).clip(0, 255).astype(np.uint8)
    assert_is_ellipse(read_outline(pixels))
    assert_allclose(np.ptp(read_outline(pixels, foreground="dark"), axis=0), [121, 81], atol=1)
