"""The outline of the silhouette in an image."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base
from skimage.measure import find_contours

from preshape.errors import InputError
from preshape.io.context import PIXEL_UNIT, ReadContext, Specimen, translate_errors
from preshape.io.formats.images import masks
from preshape.io.formats.images.segmentation import MAX_MIDTONE_FRACTION, Raster, Segmentation, segment_image

MAX_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def read_silhouette(path: Path, context: ReadContext) -> list[Specimen]:
    """The largest object's outline, counterclockwise, with x to the right and y upward as the image is displayed."""
    raster, pixel_height = _decode_image(path)
    segmentation = segment_image(raster, context.foreground)
    mask = _extract_object(segmentation, context)
    rows, columns = masks.find_bounding_box(mask)
    if 0 in (rows.start, columns.start) or rows.stop == len(mask) or columns.stop == mask.shape[1]:
        context.add_note("The object touches the edge of the image, and its outline follows that edge.")
    if pixel_height != 1:
        context.add_note("The pixels are not square, so y is scaled by the ratio of the image's resolutions.")
    window = np.s_[rows.start : rows.stop + 2, columns.start : columns.stop + 2]
    # Gray levels interpolate the outline between pixels; the mask determines on which side each pixel is.
    magnitude = np.maximum(np.abs(np.pad(segmentation.contrast, 1, constant_values=1)[window]), 1e-3)
    signed = np.where(np.pad(mask, 1)[window], magnitude, -magnitude)
    row, column = max(find_contours(signed, 0, "high", positive_orientation="high"), key=len)[:-1].T
    outline = np.column_stack([column + columns.start - 1, (len(mask) - rows.start - row) * pixel_height])
    return [Specimen(outline, kind="closed", unit=PIXEL_UNIT, missing_codes=())]


def _extract_object(segmentation: Segmentation, context: ReadContext) -> np.ndarray:
    """The mask of the largest object, with crossing lines repaired and holes filled."""
    mask = segmentation.contrast > 0
    if mask.any() and isinstance(context.foreground, str | None):
        mask, original = masks.erase_lines(mask), mask
        if (mask != original).any():
            context.add_warning("A line across the object is erased; a pixel value as foreground= keeps it.")
    mask, original = masks.bridge_gaps(mask), mask
    if (mask != original).any():
        context.add_warning("Parts of the object that a narrow gap separates are joined.")
    labels, areas = masks.label_components(mask)
    if areas.max() < masks.MIN_OBJECT_PIXELS:
        raise InputError(f"the largest object has only {areas.max()} pixels, too few for an outline.")
    mask = masks.fill_holes(labels == areas.argmax())
    if (np.bincount(labels[~mask])[1:] > masks.MAJOR_OBJECT_RATIO * areas.max()).any():
        context.add_warning("There is more than one large object; only the largest is traced.")
    if areas.max() < (1 - masks.MAJOR_OBJECT_RATIO) * mask.sum():
        context.add_warning("The object has large holes, which are filled; if it is a backdrop, pass foreground=.")
    if segmentation.has_frame:
        context.add_warning("A rectangular frame or backdrop is ignored, and the object within it is traced.")
    if segmentation.has_several_tones:
        context.add_warning("The object has several labels or tones, which are merged; foreground= selects one.")
    if segmentation.midtone_fraction > MAX_MIDTONE_FRACTION:
        context.add_warning("The image has many midtones, so it is not a clean silhouette; check its outline.")
    return mask


def _decode_image(path: Path) -> tuple[Raster, float]:
    """The pixels as displayed, and the height of a pixel relative to its width."""
    ignore_size_warning = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    # A file object disables memory mapping, which scrambles uncompressed TIFF files with a transposing orientation.
    with path.open("rb") as file, translate_errors("an image"), ignore_size_warning:
        source = Image.open(file, formats=_FORMATS)
        if source.width * source.height > MAX_PIXELS:
            raise InputError(f"{source.width} by {source.height} pixels exceed the limit of {MAX_PIXELS:,}.")
        if source.format != "MPO" and getattr(source, "n_frames", 1) > 1:
            raise InputError("the image has several frames; save each in its own file.")
        pixel_height = _get_pixel_height(source)
        image = ImageOps.exif_transpose(source)
        opacity = np.asarray(image.convert("RGBA").getchannel("A"), np.float32) if image.has_transparency_data else None
        values = brightness = np.nan_to_num(np.asarray(image.convert("F")))
        channels = brightness[..., None]
        if Image.getmodebase(image.mode) != "L":
            channels = np.asarray(image.convert("RGBA"))[..., :3]
            if image.mode == "P":
                values = np.asarray(image)
            elif (channels != channels[..., :1]).any():
                values = channels @ np.array([1 << 16, 1 << 8, 1], np.int32)
            else:
                values = channels[..., 0]
        elif image.mode == "1":
            values = brightness // 255
    if opacity is not None and opacity.min() >= opacity.max() / 2:
        opacity = None
    return Raster(brightness, channels, values, opacity, source.format in ("JPEG", "MPO", "WEBP")), pixel_height


def _get_pixel_height(image: Image.Image) -> float:
    """The ratio of horizontal to vertical resolution after EXIF orientation; 1 without valid resolution tags."""
    exif, info = image.getexif(), image.info
    resolution = exif.get(Base.XResolution), exif.get(Base.YResolution)
    if image.format in ("PNG", "BMP"):
        resolution = info.get("dpi") or info.get("aspect") or resolution
    elif info.get("jfif_density", (1, 1)) != (1, 1):  # Pillow's "dpi" of a JPEG can repeat EXIF's XResolution
        resolution = info["jfif_density"]
    horizontal, vertical = (float(value or 0) for value in resolution)
    if not (0 < horizontal < np.inf and 0 < vertical < np.inf):
        return 1
    return vertical / horizontal if exif.get(Base.Orientation) in _TRANSPOSING_ORIENTATIONS else horizontal / vertical
