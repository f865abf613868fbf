"""From whatever the caller has to the mouth crop that a model reads."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse, pairwise
from typing import IO

import cv2
import numpy as np
from upath import UPath

from lipray.config.crop import CropConfig, FaceChoice, Limits
from lipray.errors import LiprayError, Reason, VideoError
from lipray.machine import local_cores
from lipray.storage import locate
from lipray.units import FPS
from lipray.vision import ready
from lipray.vision.face_models import FaceModels
from lipray.vision.geometry import FACE_WIDTH
from lipray.vision.light import even_out, same_view
from lipray.vision.networks import FaceFinder
from lipray.vision.picture import Picture
from lipray.vision.reel import Reel
from lipray.vision.scene import Scene
from lipray.vision.source import Source, Span, reading
from lipray.vision.track import Track
from lipray.vision.video import Video

CROP_VERSION = 2
"""Raised whenever the same video and settings come to give other pixels."""

NOBODY = "no face found anywhere. For a video of the mouth alone, use --cropped (over HTTP, cropped=true)."


@dataclass(frozen=True)
class Quality:
    faces: int
    """The most seen at once; 0 where the mouth came ready cropped."""
    face_pixels: float
    """The width of the face in the video; 0 where the mouth came ready cropped."""
    tracked_share: float
    """The share of frames that were not bridged."""
    score: float
    """From 0 to 1; lowered by gaps, a poor fit between key frames, and a face too small for detail."""


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray
    """uint8 (frames, size, size), at 25 fps."""
    quality: Quality
    gaps: tuple[range, ...] = ()
    """Where a crop that may be split has no face, and is black. An empty one is a change of face."""

    @property
    def stretches(self) -> tuple[range, ...]:
        """The runs of frames that each follow one face."""
        edges = [range(0), *self.gaps, range(len(self.pixels), len(self.pixels))]
        return tuple(range(one.stop, next.start) for one, next in pairwise(edges) if one.stop < next.start)


class Cropper:
    """Carries nothing from one video to the next."""

    def __init__(
        self,
        config: CropConfig,
        models: FaceModels | None = None,
        limits: Limits = Limits(),  # noqa: B008 (frozen)
    ) -> None:
        """Without `models`, they are loaded when a face is first looked for."""
        self.config = config
        self.limits = limits
        self._models = models
        self._max_gap = round(config.max_gap_seconds * FPS)
        cv2.setNumThreads(1)

    @cached_property
    def _finder(self) -> FaceFinder:
        return FaceFinder(self._models or FaceModels.load())

    def crop(
        self,
        source: Source,
        *,
        start: float | None = None,
        end: float | None = None,
        cropped: bool = False,
        max_seconds: float | None = None,
        face: FaceChoice | None = None,
        split: bool = False,
        ahead: bool = False,
    ) -> Crop:
        """The mouth from `start` to `end` seconds. `cropped` and `face` override the config for this video.

        `max_seconds` is a clip's limit, in place of that of a whole video.
        With `split`, a face that is gone for long ends a stretch, where otherwise the video is refused.
        With `ahead`, a second core decodes while the first follows the face.
        A fault of the video raises VideoError; a fault of its storage raises what the storage raised.
        """
        face = self.config.face if face is None else face
        if face not in ("speaking", "largest") and not (isinstance(face, int) and face > 0):
            raise LiprayError(f"face must be speaking, largest or a number from 1 (leftmost), not {face!r}.")
        file = locate(source) if isinstance(source, str | os.PathLike | UPath) else source
        limit_name = "limits.max_clip_seconds" if max_seconds else "limits.max_video_seconds"
        try:
            span = Span.between(start, end, max_seconds or self.limits.max_video_seconds, limit_name)
            try:
                return self._crop_file(file, span, cropped, face, split, ahead)
            except IsADirectoryError:
                assert isinstance(file, UPath)
                return self._resized(ready.folder_frames(file, start, end, span, self.limits.max_frame_side))
        except VideoError as error:
            name = source if isinstance(file, UPath) else "The video"
            raise VideoError(error.reason, f"{name}: {error.message}") from None

    def _crop_file(
        self, file: UPath | IO[bytes], span: Span, cropped: bool, face: FaceChoice, split: bool, ahead: bool
    ) -> Crop:
        with reading(file) as reader:
            if ready.is_array(reader):
                return self._resized(ready.array_frames(reader, span, self.limits.max_frame_side))
            with Video(reader, span, self.limits.max_frame_side, ahead) as video:
                if cropped or self.config.mode == "mouth":
                    return self._resized(picture.whole() for picture in video.pictures())
                return (self._split if split else self._tracked)(video, face)

    def _resized(self, frames: Iterable[np.ndarray | None]) -> Crop:
        """A missing frame repeats the one before it or, at the start, the first that is there."""
        reel, present = Reel(self.config.size), 0
        for index, frame in enumerate(frames):
            if frame is not None:
                crop = ready.resize(frame, reel.size)
                present += 1
            while present and len(reel) <= index:
                reel.put(len(reel), crop)
        return Crop(reel.pixels(), Quality(0, 0.0, present / len(reel), present / len(reel)))

    def _tracked(self, video: Video, face: FaceChoice) -> Crop:
        reel = Reel(self.config.size)
        take = self._watch(video, 0, reel, wait=False)
        quality = take.cut(take.scene.choose(face), range(take.scene.frames))
        return Crop(reel.pixels(), quality)

    def _split(self, video: Video, face: FaceChoice) -> Crop:
        """Scene after scene, each starting where the one before lost its faces."""
        reel = Reel(self.config.size)
        shots: dict[range, Quality] = {}
        at, ended, refusal = 0, False, None
        while not ended:
            take = self._watch(video, at, reel.after(at), wait=True)
            scene = take.scene
            ended = not (scene.deserted and scene.faces)
            length = scene.frames if ended else max(scene.frames - self._max_gap - 1, 1)
            try:
                track = scene.favourite(face, before=length)
            except VideoError as error:
                refusal = error.with_traceback(None) if scene.faces else refusal
            else:  # short gaps at the video's own ends are bridged, as they are without splitting
                start = 0 if not at and track.first <= self._max_gap else track.first
                stop = length if length - track.last - 1 <= self._max_gap * ended else track.last + 1
                shots[range(at + start, at + stop)] = take.cut(track, range(start, stop))
            at += length
        if not shots:
            raise refusal or VideoError(Reason.NO_FACE, NOBODY)
        return _joined(reel, shots, at)

    def _watch(self, video: Video, first: int, reel: Reel, wait: bool) -> "_Take":
        """Until the video ends or the scene is deserted; with `wait`, not before a face has come."""
        scene = Scene(self._finder, reel, self._max_gap, video.span.first + first)
        for picture in video.pictures(first):
            scene.add(picture)
            if scene.deserted and (scene.faces or not wait):
                break
        return _Take(video, first, scene, reel, picture)


@dataclass(frozen=True)
class _Take:
    """A scene that has been watched. It and its reel count frames from the video's frame `first`."""

    video: Video
    first: int
    scene: Scene
    reel: Reel
    last_picture: Picture

    def cut(self, track: Track, frames: range) -> Quality:
        """Leaves that face's crops on the reel."""
        track.finish(self.last_picture)
        if missing := [index for index in frames if not (track.filming and track.sees(index))]:
            self._film_again(track, missing)
            self._hold_where_hidden(track, filterfalse(track.sees, missing))
        even_out(self.reel.pixels()[frames.start : frames.stop])
        share = sum(map(track.sees, frames)) / len(frames)
        detail = min(2 * track.face_pixels / FACE_WIDTH, 1)
        return Quality(self.scene.faces, track.face_pixels, share, share * track.match * detail)

    def _film_again(self, track: Track, missing: list[int]) -> None:
        """Decode what could not be cropped in passing; keeping those frames could take gigabytes."""
        pictures = self.video.pictures(self.first + missing[0], self.first + missing[-1] + 1)
        for index, picture in enumerate(pictures, missing[0]):
            if not (track.filming and track.sees(index)):
                pose = track.pose_at(index)
                self.reel.cut(index, self.reel.region(picture, pose), pose)

    def _hold_where_hidden(self, track: Track, unseen: Iterable[int]) -> None:
        """Black, a hand or a stranger would spoil the reading of the frames around them too."""
        crops = self.reel.pixels()
        for index in unseen:
            held = crops[index - 1 if index > track.first else track.first]
            if self.scene.usurped(track, index) or not same_view(crops[index], held):
                crops[index] = held


def _joined(reel: Reel, shots: dict[range, Quality], frames: int) -> Crop:
    if range(frames) in shots:
        return Crop(reel.pixels(), shots[range(frames)])
    if len(reel) < frames:
        reel.put(frames - 1, np.zeros((reel.size, reel.size), np.uint8))
    gaps = tuple(map(range, [0, *(shot.stop for shot in shots)], [*(shot.start for shot in shots), frames]))
    pixels = reel.pixels()
    for gap in gaps:
        pixels[gap.start : gap.stop] = 0  # a face that was not chosen may have been filmed here
    lengths = list(map(len, shots))
    figures = [(each.face_pixels, each.tracked_share, each.score) for each in shots.values()]
    width, share, score = np.average(figures, axis=0, weights=lengths).tolist()
    faces = max(each.faces for each in shots.values())
    return Crop(pixels, Quality(faces, width, share * sum(lengths) / frames, score), gaps)


@cache
def _default_cropper(size: int) -> Cropper:
    return Cropper(CropConfig(size=size))


def mouth_crop(
    source: Source,
    *,
    start: float | None = None,
    end: float | None = None,
    size: int = 96,
    cropped: bool = False,
    face: FaceChoice = "speaking",
) -> np.ndarray:
    """A video's mouth: uint8 (frames, size, size), grey, at 25 fps. Raises VideoError if it has none."""
    cropper, ahead = _default_cropper(size), local_cores() > 1
    return cropper.crop(source, start=start, end=end, cropped=cropped, face=face, ahead=ahead).pixels
