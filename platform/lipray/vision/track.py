"""One person's face through a clip: the mesh on key frames, and a template between them."""

from collections import deque
from statistics import fmean

from lipray.units import FPS
from lipray.vision.appearance import LipWatch, Look
from lipray.vision.geometry import FACE_WIDTH, STILL, Pose
from lipray.vision.networks import FaceFinder
from lipray.vision.picture import Picture, Plane
from lipray.vision.reel import Reel

# Key frames adapt: the better the template still matches, the longer the mesh can wait.
CLOSE_MATCH, USABLE_MATCH = 0.96, 0.8
KEY_INTERVALS = ((0.98, 2 * FPS), (CLOSE_MATCH, FPS // 2), (0.0, 3))
SUDDEN_DROP = 0.04  # in the match, from one frame to the next: there may have been a cut
PULL = 0.1  # of the way to the mesh, at each jolt
BETTER_LIGHT = 2  # times the key frame's contrast, as when a camera wakes: the mesh now sees better


class Track:
    def __init__(self, finder: FaceFinder, reel: Reel, index: int, picture: Picture, pose: Pose) -> None:
        self._finder = finder
        self._reel = reel
        self.filming = False
        """Whether its crops go onto the reel."""
        self.first = self.last = index
        self.poses: list[Pose] = []
        """From `first` to `last`, gaps bridged."""
        self.bridged: set[int] = set()
        self.lips = LipWatch()
        self._unwatched = index
        self._pending: list[Plane] = []
        """Since the last key frame: the next one still corrects their poses."""
        self._looks: deque[Look] = deque(maxlen=8)
        self._widths: list[float] = []
        self._last_match = self._total_match = 1.0
        self._key(index, picture, pose)

    @property
    def pose(self) -> Pose:
        return self.poses[-1]

    @property
    def seen(self) -> int:
        return len(self.poses) - len(self.bridged)

    @property
    def face_pixels(self) -> float:
        return fmean(self._widths)

    @property
    def match(self) -> float:
        """How well the frames fitted their templates, from 0 to 1."""
        return min(self._total_match / self.seen, 1)

    def sees(self, index: int) -> bool:
        return self.first <= index <= self.last and index not in self.bridged

    def pose_at(self, index: int) -> Pose:
        return self.poses[min(max(index, self.first), self.last) - self.first]

    def follow(self, index: int, picture: Picture) -> None:
        """Extend the track to this frame, unless the face is hidden in it."""
        if self.last < index - 1 or not self._slide(index, picture):
            self.resume(index, picture, self.pose)

    def _slide(self, index: int, picture: Picture) -> bool:
        guess = self.pose_at(index - 2).towards(self.pose, 1.8)
        region = self._reel.region(picture, guess)
        pose, match, contrast = self._looks[-1].template.align(region, guess)
        if match < USABLE_MATCH:
            return False
        if match < self._last_match - SUDDEN_DROP and not self._recognises(picture, region, pose):
            return False
        self._last_match = match
        self._total_match += match
        relit = contrast > BETTER_LIGHT
        if relit or len(self._pending) >= next(frames for least, frames in KEY_INTERVALS if match > least):
            if measured := self._finder.measure(picture, pose):
                self._correct(index, picture, pose, measured, relit)
                return True
            self.flush()
        self._extend(index, region, pose)
        return True

    def resume(self, index: int, picture: Picture, guess: Pose) -> bool:
        """Take up the face at about `guess` after a jolt or a gap, provided that it is the same person's."""
        self.flush()
        pose = self._finder.measure(picture, guess)
        if pose is None or not self._recognises(picture, region := self._reel.region(picture, pose), pose):
            return False
        aligned, match, _ = self._looks[-1].template.align(region, pose)
        if match > CLOSE_MATCH:
            # The mouth stays about where it was in the crop; with no pull, the errors of jolts would add up.
            pose = aligned.towards(pose, PULL)
            self._looks.pop()  # the look is the same, and is only renewed
        steps = index - self.last
        self.bridged.update(range(self.last + 1, index))
        self.poses += [self.pose.towards(pose, n / steps) for n in range(1, steps)]
        self._total_match += USABLE_MATCH
        self._key(index, picture, pose)
        return True

    def _recognises(self, picture: Picture, region: Plane, pose: Pose) -> bool:
        return any(look.recognises(picture, region, pose) for look in reversed(self._looks))

    def finish(self, picture: Picture) -> None:
        """With the clip's last frame. Even a short clip should not rest on a single measurement."""
        if (
            len(self._looks) == 1
            and len(self._pending) > 1
            and (measured := self._finder.measure(picture, self.pose))
        ):
            self._pending.pop()
            self.last -= 1
            self._correct(self.last + 1, picture, self.poses.pop(), measured)
        self.flush()

    def _correct(
        self, index: int, picture: Picture, followed: Pose, measured: Pose, relit: bool = False
    ) -> None:
        """Move towards the mesh, gradually since the last key frame. A small difference is mostly noise."""
        trust = min(max(followed.distance(measured) / 8, 0.35), 1)
        # While the face has kept its first look, neither measurement is better: take their mean throughout.
        average = len(self._looks) == 1 and self._last_match > CLOSE_MATCH
        pose = measured if relit else followed.towards(measured, 0.5 if average else trust)
        correction, count = pose.relative_to(followed), len(self._pending)
        for n in range(count):
            share = 1 if average else n / count
            self.poses[n - count] = self.poses[n - count].window(*STILL.towards(correction, share))
        self.flush()
        if relit:
            self._looks.clear()
        self._key(index, picture, pose)

    def _key(self, index: int, picture: Picture, pose: Pose) -> None:
        region = self._reel.region(picture, pose)
        self._looks.append(Look(picture, region, pose))
        self._widths.append(abs(pose.scale) * FACE_WIDTH * picture.height)
        self._extend(index, region, pose)

    def _extend(self, index: int, region: Plane, pose: Pose) -> None:
        self.poses.append(pose)
        self._pending.append(region)
        self.last = index

    def watch_lips(self) -> None:
        """Up to now. A face that has been alone is caught up with on the reel, so one face costs nothing."""
        for index in range(self._unwatched, self.last + 1):
            if index > self.last - len(self._pending):
                self.lips.add(self._pending[index - self.last - 1], self.pose_at(index))
            elif self.filming and self.sees(index):
                self.lips.add(self._reel.plane(index), STILL)
        self._unwatched = self.last + 1

    def flush(self) -> None:
        if self.filming:
            for n, region in enumerate(self._pending, -len(self._pending)):
                self._reel.cut(self.last + 1 + n, region, self.poses[n])
        self._pending.clear()
