"""What the pixels say about a face: whose it is, and whether it speaks."""

from collections import deque

import cv2
import numpy as np

from lipray.vision.geometry import Pose
from lipray.vision.picture import Picture, Plane
from lipray.vision.template import Template

# On eleven people before one backdrop, strangers reached a likeness of 0.80 and came within 8.4 in colour.
SAME_LIKENESS = 0.85
SAME_COLOURS = 7.5
LIPS_MOVING = 0.5  # percent of the face's brightness; speech averages 0.8 to 3, and silence about 0.1


class Look:
    """A person on one key frame."""

    def __init__(self, picture: Picture, region: Plane, pose: Pose) -> None:
        self.template = Template(region, pose)
        self._colours = _colours(picture, pose)

    def recognises(self, picture: Picture, region: Plane, pose: Pose) -> bool:
        """A turned head keeps its colours, and one in other light its features; a stranger keeps neither."""
        if np.abs(self._colours - _colours(picture, pose)).mean() < SAME_COLOURS:
            return True
        aligned = self.template.align(region, pose).pose
        return self.template.likeness(Template(region, aligned)) > SAME_LIKENESS


def _colours(picture: Picture, pose: Pose) -> np.ndarray:
    """(3, samples, 3): the distributions of red, green and blue in the top, middle and bottom of the head."""
    head = picture.colour(pose.window(8, -35j), 30)[:, 5:25]
    return np.sort(head.reshape(3, -1, 3).astype(np.float32), axis=1)


class LipWatch:
    """Counts the frames in which the mouth changes more than the nose and cheeks, which show the noise."""

    def __init__(self) -> None:
        self._recent: deque[np.ndarray] = deque(maxlen=3)
        self.moving = 0

    def add(self, region: Plane, pose: Pose) -> None:
        sample = cv2.pyrDown(region.warp(pose.window(1.25, -10j), 48, 56)).astype(np.float32)
        self._recent.append(sample * (100 / (sample.mean() + 1)))
        change = np.abs(self._recent[-1] - self._recent[0])
        self.moving += bool(change[13:].mean() - change[:8].mean() > LIPS_MOVING)
