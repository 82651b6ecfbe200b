"""The roughness of a margin, such as a leaf's teeth, as a second observation for classifying.

Teeth do not correspond from one specimen to the next, so they average out of every mean shape, and a Gibbs likelihood
cannot learn each group's noise. Their size can be measured directly and modeled separately.
"""

from functools import cache

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d

SAMPLE_COUNT = 1536
_SIGMAS = (6, 12, 24, 48)  # in samples: from 1/256 to 1/32 of the length
_MIN_ROUGHNESS = 1e-5  # radii


@cache
def _compute_filter_spectrum(size: int, sigma: int) -> np.ndarray:
    return fft.rfft(gaussian_filter1d(np.eye(1, size)[0], sigma, mode="wrap", truncate=3)).real


def compute_roughness(curve: np.ndarray, closed: bool) -> np.ndarray:
    """``(4,)`` log median normal deviations by octave, for a unit-radius curve with `SAMPLE_COUNT` equal steps."""

    def smooth(values: np.ndarray, sigma: int) -> np.ndarray:
        margin = 0 if closed else 3 * sigma
        extended = values if closed else np.pad(values, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
        size = len(extended) if closed else fft.next_fast_len(len(extended), real=True)
        spectrum = fft.rfft(extended.T, size) * _compute_filter_spectrum(size, sigma)
        return fft.irfft(spectrum, size).T[margin : margin + len(values)]

    amplitudes, finer = [], smooth(curve, _SIGMAS[0])
    for sigma in _SIGMAS:
        coarser = smooth(curve, 2 * sigma)
        tangents = np.gradient(coarser, axis=0)
        tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-300)
        normal_part = finer - coarser - tangents * np.sum(tangents * (finer - coarser), axis=1, keepdims=True)
        deviations = (
            normal_part[:, :1] * tangents[:, 1:2] - normal_part[:, 1:2] * tangents[:, :1]
            if curve.shape[1] == 2
            else normal_part
        )
        amplitudes.append(np.median(np.linalg.norm(deviations - smooth(deviations, 2 * sigma), axis=1)))
        finer = coarser
    return np.log(np.array(amplitudes) + _MIN_ROUGHNESS)
