"""Where crops are collected."""

from copy import copy
from typing import Self

import numpy as np

from lipray.vision.geometry import CROP_SIDE, Pose
from lipray.vision.picture import Picture, Plane

# From above the brows to below the chin: the crop and the template, with room for the pose to be corrected.
REGION_CENTRE, REGION_WIDTH, REGION_HEIGHT = -20j, 124, 162


class Reel:
    """Crops in one buffer that grows in place; stacking a list of them would need twice their memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._bytes = bytearray()
        self._first = 0

    def __len__(self) -> int:
        return len(self._bytes) // self.size**2 - self._first

    def after(self, frames: int) -> Self:
        """The rest of this same reel, counted from 0."""
        rest = copy(self)
        rest._first += frames
        return rest

    def put(self, index: int, crop: np.ndarray) -> None:
        """Frames that are skipped are black."""
        area, index = self.size**2, self._first + index
        if (skipped := index * area - len(self._bytes)) > 0:
            self._bytes += bytes(skipped)
        self._bytes[index * area : (index + 1) * area] = crop.data

    def cut(self, index: int, plane: Plane, pose: Pose) -> None:
        self.put(index, plane.grey(pose.window(CROP_SIDE / self.size), self.size, self.size))

    def region(self, picture: Picture, pose: Pose) -> Plane:
        """All of the picture that a crop or a template at about `pose` needs."""
        step = CROP_SIDE / self.size
        return picture.luma.around(
            pose.window(step, REGION_CENTRE), REGION_WIDTH / step, REGION_HEIGHT / step
        )

    def plane(self, index: int) -> Plane:
        """A crop, as a picture in face coordinates."""
        centre = (self.size - 1) * (0.5 + 0.5j)
        return Plane(self.pixels()[index].copy(), self.size / CROP_SIDE, 0, centre, limited=False)

    def pixels(self) -> np.ndarray:
        return np.frombuffer(self._bytes, np.uint8).reshape(-1, self.size, self.size)[self._first :]
