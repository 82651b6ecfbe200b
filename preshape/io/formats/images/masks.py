"""Morphology of binary masks: connected components, rectangular backdrops, and lines that cross a silhouette."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

MIN_OBJECT_PIXELS = 16
MAJOR_OBJECT_RATIO = 0.2  # of the largest object's area
_MAX_COMPONENT_COUNT = 200
_MAX_LINE_COUNT = 200
_MIN_LINE_PIXELS = 8

Window = tuple[slice, ...]


def label_components(mask: np.ndarray, connectivity: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """The label image, and the pixel count of each label, with 0 for the background."""
    labels, count = ndimage.label(mask, ndimage.generate_binary_structure(2, connectivity))
    return labels, np.bincount(labels[mask], minlength=count + 1)


def select_largest(mask: np.ndarray) -> np.ndarray:
    window, largest = find_bounding_box(mask), np.zeros_like(mask)
    labels, areas = label_components(mask[window])
    largest[window] = mask[window] & (labels == areas.argmax())
    return largest


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """``ndimage.binary_fill_holes`` in linear time."""
    window, filled = find_bounding_box(mask), np.zeros_like(mask)
    filled[window] = ndimage.label(np.pad(~mask[window], 1, constant_values=True))[0][1:-1, 1:-1] != 1
    return filled


def erode_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Erosion by a square, with False outside the image; several times faster than ``ndimage.minimum_filter``."""
    mask, size = np.pad(mask, radius), 1
    while step := min(size, 2 * radius + 1 - size):
        mask = mask[step:] & mask[:-step]
        mask, size = mask[:, step:] & mask[:, :-step], size + step
    return mask


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return ~erode_mask(~np.pad(mask, radius), radius)[radius:-radius, radius:-radius]


def find_boundary(region: np.ndarray) -> np.ndarray:
    """The pixels of ``region`` that have a 4-neighbor outside it."""
    padded = np.pad(region, 1)
    return region & ~(padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:])


def find_bounding_box(mask: np.ndarray) -> Window:
    """The bounding box of ``mask``, or the whole image if it is empty."""
    projections = mask.any(axis=1), mask.any(axis=0)
    return tuple(slice(int(axis.argmax()), len(axis) - int(axis[::-1].argmax())) for axis in projections)


def _pad_window(window: Window, margin: int) -> Window:
    return tuple(slice(max(axis.start - margin, 0), axis.stop + margin) for axis in window)


def is_rectangular(mask: np.ndarray) -> bool:
    """Whether ``mask`` fills the part of the image within some rectangle, at any rotation."""
    window = find_bounding_box(mask)
    cropped = mask[window]
    if cropped.mean() > 0.97:
        return True
    rows = np.flatnonzero(cropped.any(axis=1))
    left, right = cropped.argmax(axis=1)[rows], cropped.shape[1] - 1 - cropped[:, ::-1].argmax(axis=1)[rows]
    points = np.column_stack([np.tile(rows, 2), np.r_[left, right]]) + np.array([axis.start for axis in window])
    hull = ConvexHull(np.concatenate([points - 0.25, points + 0.25, points + np.array([0.25, -0.25])]))
    edge_lengths = np.linalg.norm(np.diff(hull.points[hull.simplices], axis=1)[:, 0], axis=1)
    if cropped.sum() < 0.95 * hull.volume or np.sort(edge_lengths)[-12:].sum() < 0.7 * edge_lengths.sum():
        return False
    step = max(1, min(cropped.shape) // 100)
    y, x = np.ogrid[: len(mask) : step, : mask.shape[1] : step]
    for row, column in hull.equations[np.argsort(-edge_lengths)[:8], :2]:
        is_enclosed = np.ones((y.size, x.size), bool)
        for axis in ([row, column], [-column, row]):
            extents, coordinates = points @ axis, y * axis[0] + x * axis[1]
            is_enclosed &= (coordinates >= extents.min() + 1) & (coordinates <= extents.max() - 1)
        if is_enclosed.any() and mask[::step, ::step][is_enclosed].mean() > 0.99:
            return True
    return False


def bridge_gaps(mask: np.ndarray) -> np.ndarray:
    """``mask`` with the largest component joined to those that a background-colored line has cut from it."""
    labels, areas = label_components(mask, connectivity=1)  # a diagonal line of 1 pixel cuts only 4-connectivity
    largest, *others = np.argsort(-areas, kind="stable")[:_MAX_COMPONENT_COUNT]
    # For each unjoined component, the body area within its window at the last attempt.
    pending = {label: 0 for label in others if areas[label] >= MIN_OBJECT_PIXELS}
    if not pending:
        return mask
    body, windows, bridged = labels == largest, ndimage.find_objects(labels), mask.copy()
    max_gap, previous_count = max(8, int(np.sqrt(areas.sum()) / 4)), 0
    while len(pending) != previous_count:
        previous_count = len(pending)
        for label in list(pending):
            component_gap = min(max_gap, max(labels[windows[label - 1]].shape))
            window = _pad_window(windows[label - 1], component_gap + 2)
            if (body_area := body[window].sum()) == pending[label]:
                continue
            component, pending[label] = labels[window] == label, body_area
            if (bridge := _find_bridge(body[window], component, component_gap)) is not None:
                body[window] |= component
                bridged[window] |= bridge
                del pending[label]
    return bridged


def _find_bridge(body: np.ndarray, component: np.ndarray, max_gap: int) -> np.ndarray | None:
    """The pixels between ``body`` and ``component``, if their facing edges are parallel, as along a cut."""
    body_distances = ndimage.distance_transform_edt(~body)
    gap = body_distances[component].min()
    depths, boundary_depths = body_distances[component] - gap, body_distances[find_boundary(component)] - gap
    # Within depth d of a cut, area grows as d and boundary length is constant; for a separate rounded object they grow
    # as d**1.5 and d**0.5. The area detects short cuts, and the boundary length those with a jagged edge.
    depth = max(2, round(np.sqrt(len(depths)) / 25)) - 0.1
    near_area, cut_length = (depths < depth).sum(), (boundary_depths < depth).sum()
    far_area, far_length = (depths < 3 * depth + 0.2).sum(), (boundary_depths < 4 * depth).sum()
    is_cut = far_area <= 3.9 * near_area or far_length < 1.5 * cut_length
    thickness = 2 * ndimage.distance_transform_edt(component).max()
    is_stalk = gap / 2 <= cut_length <= 3 * thickness and depths.max() >= 3 * max(cut_length, gap)
    is_narrow = gap <= min(cut_length / 4 + 1, thickness)  # excludes a scale bar or a line beside the body
    if gap > max_gap or not (is_cut and (is_narrow or is_stalk)):
        return None
    radius = 2 * gap
    margin = int(radius) + 2
    is_between = body_distances + ndimage.distance_transform_edt(~component) <= 2 * gap + 1
    window = _pad_window(find_bounding_box(is_between), 2 * margin)
    dilated = ndimage.distance_transform_edt(~np.pad((body | component)[window], margin)) <= radius
    is_between[window] &= (ndimage.distance_transform_edt(dilated) > radius)[margin:-margin, margin:-margin]
    return is_between


def erase_lines(mask: np.ndarray) -> np.ndarray:
    """``mask`` without lines of constant width that protrude on both sides of its largest component.

    A stalk or spine, which protrudes on one side only or tapers, is kept.
    """
    component = select_largest(mask)
    window, radius = find_bounding_box(component), max(3, round(np.sqrt(component.sum()) / 16))
    if not (core := erode_mask(component[window], radius)).any():
        return _erase_curved_lines(mask, radius)
    mask, origin = mask.copy(), np.array([axis.start for axis in window])
    for start, end in _find_chords(component, 4 * radius) - origin:
        normal = np.array([start[1] - end[1], end[0] - start[0]]) / np.linalg.norm(end - start)
        if not _erase_line(mask[window], core, normal, start @ normal, radius, spans_image=True):
            _erase_line(mask[window], core, normal, start @ normal, 2 * radius, spans_image=True)
    # Lines that end within the image are found by a Hough transform of the thin parts.
    is_thin = (component & mask)[window] & ~dilate_mask(core, 2 * radius)
    for _ in range(_MAX_LINE_COUNT):
        if len(points := np.argwhere(is_thin)) < 4 * radius:
            break
        normal, offset = _fit_dominant_line(points, radius)
        is_thin[*points[np.abs(points @ normal - offset) <= radius + 1].T] = False
        if not _erase_line(mask[window], core, normal, offset, radius, spans_image=False):
            break
    return _erase_curved_lines(mask, radius)


def _erase_curved_lines(mask: np.ndarray, radius: int) -> np.ndarray:
    """``mask`` without long protrusions of constant width that reach the image border, if there are at least two."""
    border = find_boundary(np.ones_like(mask))
    if mask[border].sum() < 2:
        return mask
    from skimage.morphology import skeletonize

    filled = fill_holes(select_largest(mask))
    body = dilate_mask(erode_mask(filled, radius), radius)
    labels = label_components(filled & ~body)[0]
    windows, line_labels = ndimage.find_objects(labels), []
    for label in np.setdiff1d(labels[border], [0]):
        protrusion = np.pad(labels[windows[label - 1]] == label, 1)
        half_widths = ndimage.distance_transform_edt(protrusion)[skeletonize(protrusion)]
        narrow, wide = np.quantile(half_widths, [0.2, 0.9])
        if len(half_widths) >= max(4 * radius, 16 * wide) and wide <= 1.2 * narrow + 0.5:
            line_labels.append(label)
    if len(line_labels) < 2 or not body.any() or body[border].any():
        return mask
    is_line = np.isin(labels, line_labels)
    return (mask | (filled & ~is_line & dilate_mask(is_line, 2))) & ~is_line


def has_only_lines(mask: np.ndarray) -> bool:
    """Whether ``mask`` consists only of thin lines, of which one spans the image."""
    radius = max(3, max(mask.shape) // 50)
    return len(_find_chords(mask, 4 * radius)) > 0 and not erode_mask(mask, radius).any()


def _sample_mask(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(mask, np.moveaxis(points, -1, 0), order=0, mode="grid-constant")


def _find_chords(mask: np.ndarray, max_width: int) -> np.ndarray:
    """``(n, 2, 2)`` endpoints of the segments within ``mask`` that join two narrow contacts with the image border."""
    contacts = mask.copy()
    contacts[1:-1, 1:-1] = False
    if not contacts.any():
        return np.empty((0, 2, 2))
    labels, areas = label_components(contacts)
    narrow_labels = np.flatnonzero(areas <= max_width)[1 : 2 * _MAX_LINE_COUNT]
    ends = np.reshape(ndimage.center_of_mass(contacts, labels, narrow_labels), (-1, 2))
    chords = ends[np.transpose(np.triu_indices(len(ends), 1))]
    samples = np.linspace(chords[:, 0], chords[:, 1], 100)
    return chords[_sample_mask(dilate_mask(mask, 1), samples).all(axis=0)][:_MAX_LINE_COUNT]


def _fit_dominant_line(points: np.ndarray, radius: int) -> tuple[np.ndarray, float]:
    """The normal and offset of the line with the most ``points`` near it."""
    angles = np.linspace(0, np.pi, 360, endpoint=False)
    normals, center = np.column_stack([np.sin(angles), np.cos(angles)]), points.mean(axis=0)
    offsets = (points[:: len(points) // 2000 + 1] - center) @ normals.T / (bin_width := max(1, radius / 8))
    min_offset = offsets.min()
    offsets -= min_offset
    bins = np.rint(offsets, out=offsets).astype(np.int32)
    bin_count = (bins.max() + 1) * len(angles)
    bins *= len(angles)
    bins += np.arange(len(angles), dtype=np.int32)
    votes = np.bincount(bins.ravel(), minlength=bin_count)
    votes = ndimage.gaussian_filter1d(votes.reshape(-1, len(angles)).astype(np.float32), 2, axis=0, truncate=2)
    bin_index, angle_index = np.unravel_index(votes.argmax(), votes.shape)
    return normals[angle_index], center @ normals[angle_index] + (bin_index + min_offset) * bin_width


def _erase_line(
    mask: np.ndarray, core: np.ndarray, normal: np.ndarray, offset: float, radius: int, spans_image: bool
) -> bool:
    """Erase the line near ``point @ normal == offset`` in place, if there is one, and return whether there is."""
    tangent, length = np.array([normal[1], -normal[0]]), int(np.hypot(*mask.shape))
    along, across = np.arange(-length, length + 1), np.arange(-radius - 3, radius + 4)
    axis = offset * normal + along[:, None] * tangent
    margin = 3 * (radius + 4) * np.abs(normal) + 1
    is_near_image = ((axis > -margin) & (axis < mask.shape + margin)).all(axis=1)
    along, axis = along[is_near_image], axis[is_near_image]
    # In each cross-section, only the run of pixels nearest to the axis counts.
    runs = ndimage.label(_sample_mask(mask, axis[:, None] + across[:, None] * normal), [[0] * 3, [1] * 3, [0] * 3])[0]
    nearest = np.where(runs > 0, np.abs(across), np.inf).argmin(axis=1, keepdims=True)
    sections = (runs > 0) & (runs == np.take_along_axis(runs, nearest, axis=1))
    is_thin = sections.any(axis=1) & ~sections[:, 0] & ~sections[:, -1]
    if is_thin.sum() < _MIN_LINE_PIXELS:
        return False
    widths = sections.sum(axis=1)
    width, centers = np.bincount(widths[is_thin]).argmax(), sections @ across / np.maximum(widths, 1)
    is_line = is_thin & (np.abs(widths - width) <= 1 + width / 10)
    for tolerance in (radius / 2, 1):
        if is_line.sum() < _MIN_LINE_PIXELS:
            return False
        slope, intercept = np.polyfit(along[is_line], centers[is_line], 1)
        is_line &= np.abs(centers - intercept - slope * along) <= tolerance
    is_core = _sample_mask(core, axis[:, None] + 3 * across[:, None] * normal).any(axis=1)
    if not (spans_image or is_core.any()):
        return False
    middle = np.median(along[is_core if is_core.any() else is_thin])
    for side in (along < middle, along > middle):
        if (is_line & side).sum() < max(2 if spans_image else 2 * radius, (is_thin & side).sum() / 2):
            return False
    points = np.argwhere(mask)
    distances = points @ normal - offset - intercept - slope * (points @ tangent)
    half_width = width / 2 + 1
    points, distances = points[np.abs(distances) <= half_width], distances[np.abs(distances) <= half_width]
    # Each covered pixel takes the value beside the line, on its own side.
    sources = points + (np.copysign(half_width + 0.5, distances) - distances)[:, None] * normal
    mask[*points.T] = _sample_mask(mask, sources)
    return True
