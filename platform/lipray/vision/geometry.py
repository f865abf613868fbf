"""Where a face is. Points are complex numbers, x + iy, with y pointing down.

*Picture coordinates* start at the centre of the picture as a player shows it, and count in picture heights,
so they survive rotation flags, non-square pixels and changes of resolution.
*Face coordinates* start at the centre of the mouth, and count in pixels of the 256 × 256 mean face.
"""

from typing import NamedTuple

import numpy as np

CROP_SIDE = 96
FACE_WIDTH = 140
MOUTH_CENTRE = 129.31 + 157.82j
MEAN_FACE = {  # by mesh index; the positions are Auto-AVSR's (Apache-2.0)
    197: 128.49 + 106.92j,  # nose bridge
    2: 128.87 + 137.30j,  # nose base
    33: 92.52 + 94.37j,  # eye corners, from left to right
    133: 112.77 + 94.94j,
    362: 145.53 + 94.53j,
    263: 166.68 + 93.57j,
}
RIGID_POINTS = np.array(list(MEAN_FACE.values())) - MOUTH_CENTRE


class Pose(NamedTuple):
    """A similarity transform: `scale` turns and stretches, then `origin` shifts."""

    scale: complex
    origin: complex

    def at(self, point: complex) -> complex:
        return self.scale * point + self.origin

    def window(self, step: complex, centre: complex = 0) -> "Pose":
        """The pose of a grid about `centre` whose points are `step` apart, both in this pose's units."""
        return Pose(self.scale * step, self.scale * centre + self.origin)

    def towards(self, other: "Pose", share: float) -> "Pose":
        return Pose(
            self.scale * (other.scale / self.scale) ** share,
            self.origin + (other.origin - self.origin) * share,
        )

    def relative_to(self, other: "Pose") -> "Pose":
        return Pose(self.scale / other.scale, (self.origin - other.origin) / other.scale)

    def distance(self, other: "Pose") -> float:
        """About how far the crop's pixels move between the two poses, in face coordinates."""
        moved = abs(other.origin - self.origin) + abs(other.scale - self.scale) * CROP_SIDE / 2
        return moved / abs(self.scale)


STILL = Pose(1, 0)


def fit(model: np.ndarray, seen: np.ndarray) -> Pose:
    """The pose that takes the points `model` closest to the points `seen`."""
    centred = model - model.mean()
    scale = np.vdot(centred, seen) / np.vdot(centred, centred)
    return Pose(complex(scale), complex(seen.mean() - scale * model.mean()))
