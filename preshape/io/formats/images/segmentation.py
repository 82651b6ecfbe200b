"""Separation of the object in an image from its background."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from skimage.filters import threshold_otsu

from preshape.errors import InputError
from preshape.io.context import format_items
from preshape.io.formats.images import masks

MAX_MIDTONE_FRACTION = 0.15
_MAX_LABEL_COUNT = 64
_MIN_TONE_CONTRAST = 0.25  # of the strongest tone's; weaker tones are shadows or compression artifacts
_MAX_BACKDROP_DEPTH = 4


@dataclass
class Raster:
    """Decoded pixels. ``values`` are gray levels, palette indices, or colors packed as 0xRRGGBB."""

    brightness: np.ndarray
    channels: np.ndarray
    values: np.ndarray
    opacity: np.ndarray | None
    is_lossy: bool


@dataclass
class Segmentation:
    """``contrast`` is about 1 on the object and -1 on the background; ``labels`` are the flat tones, if several."""

    contrast: np.ndarray
    midtone_fraction: float = 0
    is_ambiguous: bool = False
    labels: tuple[float, ...] = ()
    has_several_tones: bool = False
    has_frame: bool = False


def segment_image(raster: Raster, foreground: str | int | None) -> Segmentation:
    if not isinstance(foreground, str | None):
        if not (mask := raster.values == foreground).any():
            raise InputError(
                f"foreground={foreground} is not among the values {_format_values(np.unique(raster.values))}."
            )
        return Segmentation(np.where(mask, 1.0, -1.0))
    region = np.ones(raster.brightness.shape, bool)
    if raster.opacity is not None:
        opaque = raster.opacity >= 0.98 * raster.opacity.max()
        if not _is_backdrop(raster, opaque, foreground):
            has_opaque_border = opaque[masks.find_boundary(region)].all()
            return _threshold_brightness(raster.opacity, region, None if has_opaque_border else "light")
        region = opaque
    if (result := _segment_region(raster, region, foreground)) is None:
        raise InputError("the image is blank: all its pixels have the same value.")
    if masks.has_only_lines(mask := result.contrast > 0):  # the line has more contrast than the object
        beside_line = _segment_region(raster, region & ~masks.dilate_mask(mask, 1), foreground)
        result = beside_line if beside_line and beside_line.midtone_fraction <= MAX_MIDTONE_FRACTION else result
    for _ in range(_MAX_BACKDROP_DEPTH):
        if (inner := _segment_within_frame(raster, result, foreground)) is None:
            break
        result = replace(inner, has_frame=True)
    if result.is_ambiguous:
        raise InputError("the border is half dark and half light; pass foreground='dark' or 'light' for the object.")
    if result.labels and not foreground:
        _check_single_object(raster, result)
    return result


def _format_values(values: Iterable[float]) -> str:
    return format_items(f"{value:.10g}" for value in values)


def _segment_region(raster: Raster, region: np.ndarray, foreground: str | None) -> Segmentation | None:
    """The segmentation of the pixels in ``region``, or None if they are uniform."""
    if not region.any():
        return None
    if result := _merge_labels(raster, region, foreground):
        return result
    if np.ptp(raster.brightness[region]) == 0:
        return None
    result = _threshold_brightness(raster.brightness, region, foreground)
    if result.midtone_fraction > MAX_MIDTONE_FRACTION or result.is_ambiguous:
        corrected = _threshold_brightness(_subtract_illumination(raster.brightness, region), region, foreground)
        if corrected.midtone_fraction < result.midtone_fraction / 2:
            return corrected
    return result if foreground else _include_weak_tone(raster.brightness, region, result)


def _include_weak_tone(brightness: np.ndarray, region: np.ndarray, result: Segmentation) -> Segmentation:
    """``result`` extended by an adjoining uniform tone that the threshold has assigned to the background."""
    mask = result.contrast > 0
    remainder = region & ~mask
    if result.is_ambiguous or not mask.any() or np.ptp(values := brightness[remainder]) == 0:
        return result
    background, strong = np.median(brightness[masks.find_boundary(region)]), np.median(brightness[mask])
    min_difference = _MIN_TONE_CONTRAST * (strong - background)
    if not min_difference or ((values - background) / min_difference > 1).sum() < 0.05 * mask.sum():
        return result
    relative = (brightness - background) / (strong - background)
    is_weak = masks.erode_mask(remainder & (relative > _MIN_TONE_CONTRAST / 2), 2)
    if is_weak.sum() < 0.05 * mask.sum():
        return result
    lower, weak, upper = np.quantile(relative[is_weak], [0.1, 0.5, 0.9])
    if weak < _MIN_TONE_CONTRAST or upper - lower > weak / 2:  # a soft shadow has no uniform tone
        return result
    contrast = np.where(region, np.clip(2 * relative / weak - 1, -1, 1), -1)
    merged = masks.select_largest(contrast > 0)
    if not merged[masks.select_largest(mask)].any() or merged[masks.find_boundary(region)].mean() > 0.1:
        return result
    return replace(result, contrast=contrast, has_several_tones=True)


def _subtract_illumination(brightness: np.ndarray, region: np.ndarray) -> np.ndarray:
    """``brightness`` minus a quadratic trend fitted to the boundary of ``region``."""
    boundary = masks.find_boundary(region)
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in region.shape), indexing="ij", copy=False)
    powers = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    design = np.column_stack([y[boundary] ** i * x[boundary] ** j for i, j in powers])
    coefficients = np.zeros((3, 3))
    coefficients[*np.transpose(powers)] = np.linalg.lstsq(design, brightness[boundary])[0]
    return brightness - np.polynomial.polynomial.polygrid2d(y[:, 0], x[0], coefficients)


def _threshold_brightness(brightness: np.ndarray, region: np.ndarray, foreground: str | None) -> Segmentation:
    """Otsu's two classes; by default the background is the class on the boundary and corners of ``region``."""
    values = brightness[region]
    threshold = threshold_otsu(values)
    dark, light = np.median(values[values <= threshold]), np.median(values[values > threshold])
    contrast = np.clip((2 * brightness - dark - light) / (light - dark), -1, 1)
    is_ambiguous = False
    if not foreground:
        boundary = np.argwhere(masks.find_boundary(region))
        is_light = brightness[*boundary.T] > threshold
        light_corners = is_light[(boundary @ [[1, 1, -1, -1], [1, -1, 1, -1]]).argmax(axis=0)].mean()
        light_score = (is_light.mean() + light_corners) / 2
        foreground = "dark" if light_score > 0.5 else "light"
        is_ambiguous = 0.35 < light_score < 0.65 and 0 < light_corners < 1
    midtone_fraction = (np.abs(contrast[region]) < 0.5).mean()
    contrast = np.where(region, contrast if foreground == "light" else -contrast, -1)
    return Segmentation(contrast, midtone_fraction, is_ambiguous)


def _find_flat_pixels(values: np.ndarray) -> np.ndarray:
    """The pixels whose 3 by 3 neighborhood has one value."""
    padded = np.pad(values, 1, mode="edge")
    is_flat_row = (padded[:, :-2] == padded[:, 1:-1]) & (padded[:, 2:] == padded[:, 1:-1])
    is_flat_column = (padded[:-2, 1:-1] == values) & (padded[2:, 1:-1] == values)
    return is_flat_column & is_flat_row[:-2] & is_flat_row[1:-1] & is_flat_row[2:]


def _merge_labels(raster: Raster, region: np.ndarray, foreground: str | None) -> Segmentation | None:
    """The union of the flat tones on a flat background, or None unless one threshold could miss some of them."""
    values = raster.values
    boundary_values, boundary_counts = np.unique(values[masks.find_boundary(region)], return_counts=True)
    background = boundary_values[boundary_counts.argmax()]
    is_other = region & (values != background)
    if boundary_counts.max() < boundary_counts.sum() / 2 or not is_other.any():
        return None
    tones, counts = np.unique(values[is_other], return_counts=True)
    background_index = np.unravel_index((region & ~is_other).argmax(), region.shape)
    differences = raster.brightness - raster.brightness[background_index]
    if len(tones) == 1 and np.abs(differences[is_other]).min() > 0:
        return None
    is_flat = is_other & _find_flat_pixels(values)
    is_label = np.isin(tones, values[is_flat])
    if foreground:
        sign = 1 if foreground == "light" else -1
        region = region & (sign * differences > 0)
    if background == 0 and not raster.is_lossy and len(tones) <= _MAX_LABEL_COUNT and is_label.mean() > 0.5:
        distances, is_object = is_other.astype(np.float32), is_other & region
    else:
        channels = raster.channels.astype(np.float32)
        distances = np.abs(channels - channels[background_index]).max(axis=2)
        is_object = region & (distances > _MIN_TONE_CONTRAST * distances[region].max(initial=0))
        is_label &= counts >= 0.02 * is_object.sum()
    is_labeled = is_object & np.isin(values, tones[is_label])
    if not is_object.any() or is_labeled.sum() < 0.7 * is_object.sum():
        return None
    labels, weakest = np.unique(values[is_labeled]), distances[is_labeled].min()
    if raster.is_lossy and weakest > 0.9 * distances[is_labeled].max():
        return None
    if len(labels) == 1 and len(tones) > _MAX_LABEL_COUNT // 8:  # antialiasing, which thresholding resolves
        return None
    contrast = np.where(region, np.minimum(2 * distances / weakest - 1, 1), -1)
    if len(labels) == 1:
        return Segmentation(contrast)
    has_several_tones = np.isin(labels, values[masks.select_largest(contrast > 0)]).sum() > 1
    return Segmentation(contrast, labels=tuple(labels.tolist()), has_several_tones=has_several_tones)


def _check_single_object(raster: Raster, result: Segmentation) -> None:
    components, areas = masks.label_components(result.contrast > 0)
    major_labels = np.flatnonzero(areas > masks.MAJOR_OBJECT_RATIO * areas.max())
    largest_values = np.unique(raster.values[components == areas.argmax()])
    other_values = raster.values[np.isin(components, major_labels) & (components != areas.argmax())]
    if len(other_values) and np.isin(other_values, largest_values).mean() < 0.5:
        labels = _format_values(result.labels)
        raise InputError(f"separate objects have the labels {labels}; pass one label as foreground=.")


def _segment_enclosed(raster: Raster, region: np.ndarray, foreground: str | None) -> tuple[Segmentation, float] | None:
    """The segmentation of ``region`` and its object's area fraction, if that is distinct from a surrounding tone."""
    interior = masks.erode_mask(region, 2)  # excludes an antialiased boundary
    result = _segment_region(raster, interior, foreground)
    if result is None or result.is_ambiguous or result.midtone_fraction > MAX_MIDTONE_FRACTION:
        return None
    largest = masks.select_largest(result.contrast > 0)
    fraction = largest.sum() / region.sum()
    if largest.sum() < 64 or largest[masks.find_boundary(interior)].mean() > 0.3:
        return None
    if largest[masks.find_boundary(interior)].any():
        result = _segment_region(raster, region, foreground) or result
    return result, fraction


def _is_backdrop(raster: Raster, opaque: np.ndarray, foreground: str | None) -> bool:
    """Whether the ``opaque`` pixels are a background with the object on it, and not the object itself."""
    if not (enclosed := _segment_enclosed(raster, opaque, foreground)):
        return False
    if foreground or masks.is_rectangular(masks.fill_holes(masks.select_largest(opaque))):
        return True
    is_white = np.quantile(raster.brightness[masks.find_boundary(opaque)], 0.25) >= 240
    if is_white and enclosed[1] > 0.1:
        raise InputError(
            "the opaque area is white around a dark object; pass foreground='dark' for that object, or "
            "foreground='light' for the whole opaque area."
        )
    return False


def _segment_within_frame(raster: Raster, result: Segmentation, foreground: str | None) -> Segmentation | None:
    """The segmentation inside the object of ``result``, if that is a rectangular frame or sheet around another."""
    if not (mask := result.contrast > 0).any() or (result.labels and max(result.labels) < _MAX_LABEL_COUNT):
        return None
    outer = masks.select_largest(mask)
    if not masks.is_rectangular(filled := masks.fill_holes(outer)):
        return None
    if not (enclosed := _segment_enclosed(raster, masks.fill_holes(filled & ~outer), foreground)) and not foreground:
        enclosed = _segment_enclosed(raster, filled, None)
        if enclosed and filled[masks.find_bounding_box(filled)].size < filled.size / 2:
            if enclosed[1] < 0.01 or result.labels:
                return None
            raise InputError("a rectangle may be a backdrop or the object; pass foreground='dark' or 'light'.")
    return enclosed[0] if enclosed and enclosed[1] > 0.005 else None
