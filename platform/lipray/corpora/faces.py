"""Drawn talking faces: a portrait, a mouth shape for each letter, and a head that sways."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from lipray.units import FPS

SIDE = 160
MOUTH_X, MOUTH_Y = 80, 112
MIN_FRAMES_PER_LETTER, MAX_FRAMES_PER_LETTER = 2.1, 2.9
PAUSE_FRAMES = 14  # shared between the start and the end

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Speaker:
    skin: Colour
    hair: Colour
    lips: Colour
    wall: Colour
    face_width: int
    mouth_scale: float


SPEAKERS = (
    Speaker((232, 190, 162), (70, 45, 30), (176, 84, 88), (150, 175, 200), 45, 1.00),
    Speaker((198, 146, 108), (25, 22, 22), (140, 64, 62), (200, 200, 180), 47, 1.05),
    Speaker((242, 208, 184), (170, 120, 55), (192, 98, 104), (110, 145, 130), 43, 0.95),
    Speaker((164, 114, 84), (20, 16, 14), (112, 52, 52), (195, 180, 205), 46, 1.04),
    Speaker((222, 180, 138), (110, 105, 105), (164, 80, 76), (95, 115, 155), 44, 0.97),
    Speaker((236, 196, 174), (135, 58, 30), (184, 78, 92), (175, 200, 170), 46, 1.02),
)


class Shape(NamedTuple):
    """The opening's half width and half height, and the lips' thickness, in pixels; then how much shows."""

    width: float
    height: float
    lips: float = 3
    upper_teeth: float = 0
    lower_teeth: float = 0
    tongue: float = 0


REST = Shape(14, 0.3)
# After real mouths, but larger, and no two alike: real lips show p, b and m the same.
SHAPES = {
    "a": Shape(15, 10),
    "b": Shape(12, 0, lips=5),
    "c": Shape(14, 6, lower_teeth=1),
    "d": Shape(14, 6, upper_teeth=0.6, tongue=0.8),
    "e": Shape(19, 6, upper_teeth=0.5),
    "f": Shape(14, 3, lips=2, upper_teeth=2),
    "g": Shape(12, 8, lower_teeth=0.8),
    "h": Shape(13, 8, upper_teeth=0.5),
    "i": Shape(20, 3, lips=2),
    "j": Shape(9, 5, lips=5, upper_teeth=1, lower_teeth=1),
    "k": Shape(18, 7, lower_teeth=0.8),
    "l": Shape(13, 9, tongue=1),
    "m": Shape(18, 0, lips=1.5),
    "n": Shape(17, 4, tongue=1),
    "o": Shape(8, 10, lips=4),
    "p": Shape(9, 0, lips=6),
    "q": Shape(7, 6, lips=4, lower_teeth=1),
    "r": Shape(10, 5, lips=4.5, upper_teeth=0.9),
    "s": Shape(19, 4.5, upper_teeth=1, lower_teeth=1),
    "t": Shape(15, 7, upper_teeth=0.7, lower_teeth=0.7),
    "u": Shape(6, 6, lips=5),
    "v": Shape(18, 2.5, lips=4.5, upper_teeth=2),
    "w": Shape(4, 2.5, lips=6),
    "x": Shape(20, 7, upper_teeth=0.7, lower_teeth=0.7),
    "y": Shape(17, 4, lips=4.5, lower_teeth=0.8),
    "z": Shape(13, 4, upper_teeth=1, lower_teeth=1),
}

_THROAT, _TEETH, _TONGUE = (40, 14, 18), (246, 244, 236), (214, 112, 118)
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
_SUBPIXEL_BITS = 4


def talking_face(text: str, speaker: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """RGB frames, (SIDE, SIDE, 3). Apart from their number, only the mouth depends on the text."""
    cv2.setNumThreads(1)  # on pictures this small, threads nearly double the CPU time
    person = SPEAKERS[speaker % len(SPEAKERS)]
    portrait = cv2.convertScaleAbs(_portrait(person), alpha=rng.uniform(0.9, 1.04))
    shapes = _mouth_shapes(text, rng)
    for shape, pose in zip(shapes, _head_poses(len(shapes), rng), strict=True):
        frame = portrait.copy()
        _draw_mouth(frame, shape, person)
        yield cv2.warpAffine(frame, pose, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def _shape_of(letter: str) -> Shape:
    if letter.isspace():
        return REST
    return SHAPES.get(letter.lower()) or list(SHAPES.values())[ord(letter) % len(SHAPES)]


def _mouth_shapes(text: str, rng: np.random.Generator) -> list[Shape]:
    """A shape per frame: each letter is held for half its time, and glides into the next."""
    pace = rng.uniform(MIN_FRAMES_PER_LETTER, MAX_FRAMES_PER_LETTER - 0.4)
    durations = pace + rng.uniform(0, 0.4, len(text))
    lead = rng.uniform(0.25, 0.6) * PAUSE_FRAMES
    starts = lead + np.cumsum(durations) - durations
    holds = np.stack([starts + durations / 4, starts + durations * 3 / 4], axis=1).ravel()
    times = [lead - 1, *holds, lead + durations.sum() + 1]
    keys = np.array([REST, *(_shape_of(letter) for letter in text for _ in range(2)), REST])
    frames = np.arange(round(durations.sum()) + PAUSE_FRAMES)
    tracks = [np.interp(frames, times, track) for track in keys.T]
    return [Shape(*values) for values in np.transpose(tracks).tolist()]


def _head_poses(count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A (2, 3) affine map per frame: slow sways in position, tilt and distance."""
    seconds = np.arange(count)[:, None] / FPS
    sway = np.sin(2 * np.pi * (rng.uniform(0.15, 0.5, 4) * seconds + rng.random(4)))
    poses = []
    for x, y, degrees, zoom in (sway + rng.uniform(-1, 1, 4)) * [4, 2.5, 3, 0.025]:
        pose = cv2.getRotationMatrix2D((SIDE / 2, SIDE * 0.7), degrees, 0.95 + zoom)
        poses.append(pose + np.array([[0, 0, x], [0, 0, y]]))
    return poses


def _oval(
    image: np.ndarray, x: float, y: float, half_width: float, half_height: float, colour: Colour
) -> None:
    outline = (_CIRCLE * (half_width, half_height) + (x, y)) * 2**_SUBPIXEL_BITS
    cv2.fillConvexPoly(image, outline.astype(np.int32), colour, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_mouth(frame: np.ndarray, shape: Shape, person: Speaker) -> None:
    width, height = shape.width * person.mouth_scale, shape.height * person.mouth_scale
    _oval(frame, MOUTH_X, MOUTH_Y, width + 0.6 * shape.lips, height + shape.lips, person.lips)
    _oval(frame, MOUTH_X, MOUTH_Y, width, height, _THROAT)
    for shown, side, colour in (
        (shape.tongue * 1.3, 1, _TONGUE),
        (shape.upper_teeth, -1, _TEETH),
        (shape.lower_teeth, 1, _TEETH),
    ):
        if shown > 0.1:
            reach = shown * height / 2
            _oval(frame, MOUTH_X, MOUTH_Y + side * (height - reach), width * 0.75, reach * 0.9, colour)


@cache
def _portrait(person: Speaker) -> np.ndarray:
    """Everything but the mouth."""

    def skin(light: float) -> Colour:
        red, green, blue = (min(255, round(channel * light)) for channel in person.skin)
        return red, green, blue

    image: np.ndarray = np.full((SIDE, SIDE, 3), person.wall, np.uint8)
    _oval(image, 80, 178, 72, 32, person.hair)
    _oval(image, 80, 138, 24, 24, skin(0.72))
    _oval(image, 80, 62, person.face_width + 7, 52, person.hair)
    for side in (-1, 1):
        _oval(image, 80 + side * person.face_width, 80, 6, 11, skin(0.85))
    for step in np.linspace(0, 1, 8):
        _oval(image, 80, 84, person.face_width - 12 * step, 58 - 10 * step, skin(0.84 + 0.16 * step))
    _oval(image, 80, 28, person.face_width - 10, 13, person.hair)
    for side in (-1, 1):
        _oval(image, 80 + side * 20, 68, 13, 8, skin(0.84))
    _oval(image, 80, 90, 10, 7, skin(0.8))
    _oval(image, 80, 82, 4, 11, skin(1.06))
    image = cv2.GaussianBlur(image, (0, 0), 1.6)
    for side in (-1, 1):
        x = 80 + side * 20
        _oval(image, x, 57, 11, 1.8, person.hair)
        _oval(image, x, 68.2, 9, 4.4, skin(0.35))
        _oval(image, x, 69, 8, 3.5, _TEETH)
        _oval(image, x, 68.6, 3.6, 3.6, (52, 38, 30))
        _oval(image, 80 + side * 5, 94, 2.4, 1.3, skin(0.42))
    return cv2.GaussianBlur(image, (0, 0), 0.7)
