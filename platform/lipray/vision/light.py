"""Undoing fades, flashes and a camera's changes of exposure.

A network reads how each frame differs from the clip's mean, and a change of light outweighs any speech.
"""

import cv2
import numpy as np

from lipray.units import FPS

STEADY = 0.02  # in steady light, the nose and cheeks stay within this share of their usual brightness
USUAL_FRAMES = 20 * FPS  # no segment is longer, so slower changes do no harm
SAME_VIEW = 0.7


def _above_lips(crops: np.ndarray) -> np.ndarray:
    """The nose and cheeks, which speech does not change."""
    return crops[..., : crops.shape[-2] // 4, :]


def same_view(crop: np.ndarray, of_face: np.ndarray) -> bool:
    """Whether a crop shows that face, in any light. A blank one does not."""
    likeness = cv2.matchTemplate(_above_lips(crop), _above_lips(of_face), cv2.TM_CCOEFF_NORMED)
    return bool(likeness[0, 0] > SAME_VIEW)


def even_out(crops: np.ndarray) -> None:
    """Brings (frames, side, side) to their usual brightness, in place. Steady frames stay as they are."""
    levels, frames = _above_lips(crops).mean((1, 2)) + 1e-3, np.arange(len(crops))
    blocks = np.array_split(frames, -(-len(crops) // USUAL_FRAMES))
    usual = np.interp(frames, [each.mean() for each in blocks], [np.median(levels[each]) for each in blocks])
    for index in np.flatnonzero(abs(levels / usual - 1) > STEADY):
        crops[index] = cv2.convertScaleAbs(crops[index], alpha=usual[index] / levels[index])
