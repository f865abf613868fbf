"""One person's face through a clip: the mesh on key frames, and a template between them."""

from collections import deque
from itertools import pairwise
from statistics import fmean

import numpy as np

from lipray.units import FPS
from lipray.vision.geometry import CROP_SIDE, FACE_WIDTH, STILL, Pose
from lipray.vision.networks import Face, FaceFinder
from lipray.vision.picture import Picture, Plane
from lipray.vision.template import Template

KEY_INTERVAL = FPS  # on a head that keeps its look
FRESH = 0.95  # a template that correlates less calls for a key frame
USABLE = 0.8
SAME_PERSON = 0.75
FACE_RADIUS = 110  # about the mouth: holds the crop and the template, with room to move


class Reel:
    """Crops in one buffer that grows in place; stacking a list of them would need twice their memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes) // self.size**2

    def put(self, index: int, crop: np.ndarray) -> None:
        area = self.size**2
        while len(self) < index:
            self._bytes += bytes(area)
        self._bytes[index * area : (index + 1) * area] = crop.data

    def cut(self, index: int, plane: Plane, pose: Pose) -> None:
        self.put(index, plane.grey(pose.window(CROP_SIDE / self.size), self.size, self.size))

    def region(self, picture: Picture, pose: Pose) -> Plane:
        """All of the picture that a crop or a template at about `pose` needs."""
        step = CROP_SIDE / self.size
        return picture.luma.around(pose.window(step), FACE_RADIUS / step)

    def pixels(self) -> np.ndarray:
        return np.frombuffer(self._bytes, np.uint8).reshape(-1, self.size, self.size)


class Track:
    def __init__(self, finder: FaceFinder, reel: Reel, index: int, picture: Picture, face: Face) -> None:
        self._finder = finder
        self._reel = reel
        self.filming = False
        """Whether its crops go onto the reel."""
        self.first = self.last = index
        self.poses: list[Pose] = []
        """From `first` to `last`, gaps bridged."""
        self.gaps: list[range] = []
        self._pending: list[Plane] = []
        """Since the last key frame: the next one still corrects their poses."""
        self._looks: deque[Template] = deque(maxlen=8)
        self._openings: list[float] = []
        self._widths: list[float] = []
        self._total_match = 0.0
        self._key(index, picture, face.pose, face)

    @property
    def pose(self) -> Pose:
        return self.poses[-1]

    @property
    def seen(self) -> int:
        return len(self.poses) - sum(map(len, self.gaps))

    @property
    def face_pixels(self) -> float:
        return fmean(self._widths)

    @property
    def match(self) -> float:
        """How well each frame fitted the template, from 0 to 1."""
        return min(self._total_match / max(self.seen - 1, 1), 1)

    @property
    def lip_motion(self) -> float:
        """How far the lips part or close from one key frame to the next, in face coordinates."""
        return fmean([abs(a - b) for a, b in pairwise(self._openings)] or [0])

    def follow(self, index: int, picture: Picture, key_interval: int) -> None:
        """Extend the track to this frame, unless the face is hidden in it."""
        if self.last < index - 1:
            self.resume(index, picture, self.pose)
            return
        guess = self.poses[-2].towards(self.pose, 1.8) if len(self.poses) > 1 else self.pose
        region = self._reel.region(picture, guess)
        pose, match = self._looks[-1].align(region, guess)
        if match < USABLE:
            self.resume(index, picture, self.pose)
            return
        self._total_match += match
        due = len(self._pending) >= (key_interval if match > FRESH else 3)
        if due and (face := self._finder.measure(picture, pose)):
            self._correct(index, picture, pose, face)
            return
        if due:
            self.flush()
        self.poses.append(pose)
        self._pending.append(region)
        self.last = index

    def resume(self, index: int, picture: Picture, guess: Pose) -> bool:
        """Take up the face at about `guess` after a jolt or a gap, provided that it is the same person's."""
        self.flush()
        face = self._finder.measure(picture, guess)
        if face is None or not self._recognises(self._reel.region(picture, face.pose), face.pose):
            return False
        if gap := range(self.last + 1, index):
            self.gaps.append(gap)
            self.poses += [self.pose.towards(face.pose, (n + 1) / (len(gap) + 1)) for n in range(len(gap))]
        self._key(index, picture, face.pose, face)
        return True

    def _recognises(self, region: Plane, pose: Pose) -> bool:
        return any(
            look.likeness(Template(region, look.align(region, pose)[0])) > SAME_PERSON
            for look in reversed(self._looks)
        )

    def _correct(self, index: int, picture: Picture, followed: Pose, face: Face) -> None:
        """Move towards the mesh, gradually since the last key frame. A small difference is mostly its noise."""
        trust = min(max(followed.distance(face.pose) / 8, 0.35), 1)
        pose = followed.towards(face.pose, trust)
        correction, count = pose.relative_to(followed), len(self._pending)
        for n in range(1, count):
            self.poses[n - count] = self.poses[n - count].window(*STILL.towards(correction, n / count))
        self.flush()
        self._key(index, picture, pose, face)

    def _key(self, index: int, picture: Picture, pose: Pose, face: Face) -> None:
        region = self._reel.region(picture, pose)
        self._looks.append(Template(region, pose))
        self._openings.append(face.opening)
        self._widths.append(abs(pose.scale) * FACE_WIDTH * picture.height)
        self.poses.append(pose)
        self._pending.append(region)
        self.last = index

    def flush(self) -> None:
        if self.filming:
            for n, region in enumerate(self._pending, -len(self._pending)):
                self._reel.cut(self.last + 1 + n, region, self.poses[n])
        self._pending.clear()
