"""Following the rigid part of a face from frame to frame, for a thirtieth of the mesh's cost.

This is inverse compositional Lucas-Kanade alignment (Baker and Matthews, 2004) of the brows, nose and
cheeks. They do not move with speech, so the crop holds still while the mouth moves in it.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lipray.vision.geometry import Pose
from lipray.vision.picture import Plane

WIDTH, HEIGHT = 40, 28
STEP = 2.5  # between samples, in face coordinates
CENTRE = -54j
MAX_ITERATIONS = 8
SETTLED = 0.3  # an update this small leaves an error several times smaller

_POINTS = STEP * (np.arange(WIDTH) - WIDTH / 2 + 0.25 + 1j * (np.arange(HEIGHT)[:, None] - HEIGHT / 2 + 0.25))
_POINTS = (_POINTS + CENTRE).ravel()
# A blink or a glance must not move the crop.
_ON_EYES = np.hypot((abs(_POINTS.real) - 27) / 17, (_POINTS.imag + 64) / 10) < 1
_WEIGHTS = np.where(_ON_EYES, 0.05, 1).astype(np.float32)
_WEIGHTS /= _WEIGHTS.sum()


def _sample(plane: Plane, pose: Pose) -> np.ndarray:
    """(HEIGHT, WIDTH), blurred enough for gradients to hold over a few pixels."""
    fine = plane.warp(pose.window(STEP / 2, CENTRE), 2 * WIDTH, 2 * HEIGHT)
    return cv2.pyrDown(fine).astype(np.float32)


class Alignment(NamedTuple):
    pose: Pose
    match: float
    """The correlation with the template; 0 if no pose was found."""
    contrast: float
    """As a multiple of the template's."""


class Template:
    """What the upper face looked like on a key frame."""

    def __init__(self, plane: Plane, pose: Pose) -> None:
        self._look = look = _sample(plane, pose)
        down, right = np.gradient(look, STEP)
        slope = (right - 1j * down).ravel()
        turn = slope * _POINTS
        centred = look.ravel() - look.ravel().dot(_WEIGHTS)
        # A sample is explained as contrast × (look + motion) + brightness.
        basis = np.array([turn.real, -turn.imag, slope.real, -slope.imag, centred, np.ones_like(centred)])
        weighted = basis * _WEIGHTS
        solver = np.linalg.inv(weighted @ basis.T + 1e-6 * np.eye(6)) @ weighted
        self._solver = np.array([*solver[:5], _WEIGHTS], np.float32)
        self._variance = float(weighted[4] @ centred)

    def align(self, plane: Plane, guess: Pose) -> Alignment:
        """The pose near `guess` in which the face looks as it did."""
        pose = guess
        for _ in range(MAX_ITERATIONS):
            sample = _sample(plane, pose).ravel()
            grow, turn, x, y, contrast, mean = self._solver.dot(sample).tolist()
            if contrast < 0.1:
                break
            change, shift = complex(grow, turn) / contrast, complex(x, y) / contrast
            if abs(change) > 0.5:
                break
            pose = pose.window(1 / (1 + change), -shift / (1 + change))
            if abs(shift + change * CENTRE) + abs(change) * WIDTH < SETTLED:
                variance = float((sample * sample).dot(_WEIGHTS)) - mean * mean
                return Alignment(pose, contrast * (self._variance / max(variance, 0.01)) ** 0.5, contrast)
        return Alignment(guess, 0.0, 0.0)

    def likeness(self, other: "Template") -> float:
        """The correlation of the fine detail, which differs between people far more than the outline does."""
        one, two = (look - cv2.GaussianBlur(look, (0, 0), 2) for look in (self._look, other._look))
        return float(np.vdot(one, two) / (np.linalg.norm(one) * np.linalg.norm(two) + 1e-3))
