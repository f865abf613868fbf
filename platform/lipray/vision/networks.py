"""MediaPipe's face detectors and face mesh, run on LiteRT."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import ceil
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np

from lipray.vision.face_models import FAR_DETECTOR, MESH, NEAR_DETECTOR, FaceModels
from lipray.vision.geometry import FACE_WIDTH, MEAN_FACE, RIGID_POINTS, Pose, fit
from lipray.vision.picture import Picture

# The longest side, in pixels, in which each detector still finds every face large enough to be read.
NEAR_REACH = 400
FAR_REACH = 1300
DETECTED_POINTS = np.array([-26.7 - 63.2j, 26.8 - 63.8j, 0])  # the eyes and the mouth, in face coordinates
MESH_SIDE = 240  # what the mesh was trained to see: half as much again as the face
MESH_CENTRE = -32j
CENTRED = 3  # a guess this close to the result needs no second pass
# The lips' own centre rides on the jaw, which key frames would alias. The mean of the nose base, the top
# of the upper lip and the corners moves half as much; on ten people it lay 7.9 ± 1.2 above that centre.
ANCHOR, ANCHOR_POINT = [2, 0, 61, 291], -7.9j
# Each model alone takes a bare mouth or an inverted face for a face. In the mesh's logit plus six times the
# detector's, those reached 13, while dark, tiny, blurred and half-shadowed faces had 20 or more.
DETECTOR_WEIGHT, ENOUGH_EVIDENCE = 6, 15
STDERR_LOCK = Lock()
"""Hold it to print an error while other threads crop: stderr leads nowhere while they load a model."""


@contextmanager
def _silence() -> Iterator[None]:
    """LiteRT announces its CPU back-end on the process's stderr, and has no switch for that."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


class Network:
    def __init__(self, model: bytes, black: float) -> None:
        """The model takes a square RGB picture with values from `black` to 1."""
        from ai_edge_litert.interpreter import Interpreter  # 0.2 s, which ready crops need not pay

        self._interpreter = Interpreter(model_content=model, num_threads=1)
        with STDERR_LOCK, _silence():
            self._interpreter.allocate_tensors()
        (details,) = self._interpreter.get_input_details()
        self._input = details["index"]
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]
        self._levels = np.linspace(black, 1, 256, dtype=np.float32)
        self._lock = Lock()
        self.side = int(details["shape"][1])

    def __call__(self, picture: Picture, window: Pose) -> list[np.ndarray]:
        rgb = picture.colour(window, self.side)
        with self._lock:
            cv2.LUT(rgb, self._levels, dst=self._interpreter.tensor(self._input)()[0])
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(output) for output in self._outputs]


class Detection(NamedTuple):
    pose: Pose
    """Rough."""
    logit: float


class Detector:
    def __init__(self, model: bytes, grids: dict[int, int]) -> None:
        """`grids` gives the anchors per cell for each grid of so many cells a side."""
        self._network = Network(model, black=-1)
        anchors = []
        for cells, repeats in grids.items():
            centres = ((np.arange(cells) + 0.5) / cells - 0.5) * self._network.side
            anchors.append(np.repeat(centres + 1j * centres[:, None], repeats))
        self._anchors = np.concatenate(anchors)

    def __call__(self, picture: Picture, square: Pose) -> list[Detection]:
        """The faces, surest first, in the unit square about `square`'s origin."""
        window = square.window(1 / self._network.side)
        boxes, logits = self._network(picture, window)
        hits = np.flatnonzero(logits > 0)
        found: list[Detection] = []
        for hit in hits[np.argsort(-logits.ravel()[hits])]:
            points = boxes[0, hit].view(np.complex64)[[2, 3, 5]] + self._anchors[hit]
            pose = window.window(*fit(DETECTED_POINTS, points))
            if not any(same_place(pose, other.pose) for other in found):
                found.append(Detection(pose, float(logits[0, hit, 0])))
        return found


def same_place(one: Pose, other: Pose) -> bool:
    return abs(one.origin - other.origin) < 0.4 * FACE_WIDTH * min(abs(one.scale), abs(other.scale))


class FaceFinder:
    def __init__(self, models: FaceModels) -> None:
        self._near = Detector(models.files[NEAR_DETECTOR], {16: 2, 8: 6})
        self._far = Detector(models.files[FAR_DETECTOR], {48: 1})
        self._mesh = Network(models.files[MESH], black=0)

    def searches(self, picture: Picture, thorough: bool) -> Iterator[list[Detection]]:
        """What the usual search finds, and then ever less likely ones."""
        pixels = max(picture.width, picture.height)
        whole = Pose(pixels / picture.height, 0)
        if pixels <= NEAR_REACH:
            yield self._near(picture, whole)
        found = self._far(picture, whole)
        while pixels > FAR_REACH:
            pixels /= 2
            found += self._in_tiles(picture, pixels)
        yield found
        yield self._near(picture, whole.window(1.5))  # a face that fills the picture
        if not thorough:
            return
        if pixels > NEAR_REACH:
            yield self._in_tiles(picture, pixels / 2)
        for turn in (1j, -1j, -1):  # filmed askew, with no flag to say so
            yield self._far(picture, whole.window(turn))

    def _in_tiles(self, picture: Picture, pixels: float) -> list[Detection]:
        return [face for tile in _tiles(picture, pixels) for face in self._far(picture, tile)]

    def confirm(self, picture: Picture, detection: Detection) -> Pose | None:
        return self.measure(picture, detection.pose, ENOUGH_EVIDENCE - DETECTOR_WEIGHT * detection.logit)

    def measure(self, picture: Picture, guess: Pose, least_logit: float = 0) -> Pose | None:
        """The face at about `guess`, if there is one. The mesh is exact only once centred on it."""
        for _ in range(4):
            window = guess.window(MESH_SIDE / self._mesh.side, MESH_CENTRE)
            mesh, presence = self._mesh(picture, window)
            if presence.item() < 0:
                return None
            xyz = mesh.reshape(-1, 3) - self._mesh.side / 2
            pose = _pose((xyz[:, 0] + 1j * xyz[:, 1].astype(float)) * window.scale + window.origin)
            if pose.distance(guess) < CENTRED:
                break
            guess = pose
        return pose if presence.item() > least_logit else None


def _pose(points: np.ndarray) -> Pose:
    anchor = points[ANCHOR].mean()
    scale = fit(np.append(RIGID_POINTS, ANCHOR_POINT), np.append(points[list(MEAN_FACE)], anchor)).scale
    return Pose(scale, complex(anchor - scale * ANCHOR_POINT))


def _tiles(picture: Picture, pixels: float) -> list[Pose]:
    """Squares of so many pixels a side that cover the picture, overlapping by at least an eighth."""

    def centres(length: float) -> list[float]:
        spare = max(length - pixels, 0)
        count = ceil(spare / (pixels * 7 / 8)) + 1
        return [float(centre) for centre in np.linspace(-spare / 2, spare / 2, count) / picture.height]

    grid = product(centres(picture.width), centres(picture.height))
    return [Pose(pixels / picture.height, complex(x, y)) for x, y in grid]
