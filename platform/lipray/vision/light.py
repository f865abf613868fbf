"""Undoing fades, flashes and a camera's changes of exposure.

A network reads how each frame differs from the clip's mean, and a change of light outweighs any speech.
"""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipray.units import FPS

CELLS = 6  # a side
STEADY = 0.03  # of the brightness; takes in one studio differ by nearly as much
USUAL_FRAMES = 20 * FPS + 1  # a change that lasts over half of these is the new usual
SAME_VIEW = 0.6


def same_view(crop: np.ndarray, of_face: np.ndarray) -> bool:
    """Whether a crop shows that face's nose or its mouth, in any light. A blank one shows neither."""
    parts = slice(len(crop) // 3), slice(len(crop) // 3, None)
    return any(cv2.matchTemplate(crop[p], of_face[p], cv2.TM_CCOEFF_NORMED)[0, 0] > SAME_VIEW for p in parts)


def even_out(crops: np.ndarray) -> None:
    """Brings (frames, side, side) near their usual brightness, in place.

    No nearer than steady frames are, which stay untouched: those about the threshold would flicker.
    """
    levels = _levels(crops)
    usual = _running_median(levels)
    gains = levels.clip(usual * (1 - STEADY), usual * (1 + STEADY)) / levels
    for index in np.flatnonzero(gains != 1):
        crops[index] = cv2.convertScaleAbs(crops[index], alpha=gains[index])


def _levels(crops: np.ndarray) -> np.ndarray:
    """Each frame's brightness, by what most of it does: lips, a finger or a shadow change only a part."""
    cells = np.stack([cv2.resize(crop, (CELLS, CELLS), interpolation=cv2.INTER_AREA) for crop in crops])
    cells = cells.reshape(len(crops), -1).clip(1).astype(np.float32)
    levels: np.ndarray = np.median(cells / np.median(cells, axis=0), axis=1)
    return levels


def _running_median(values: np.ndarray) -> np.ndarray:
    """It keeps an edit between two lasting levels as sharp as it was."""
    width = min(len(values), USUAL_FRAMES)
    windows = sliding_window_view(values, width)
    medians = [np.median(windows[first : first + width], axis=1) for first in range(0, len(windows), width)]
    return np.pad(np.concatenate(medians), (width // 2, (width - 1) // 2), "edge")
