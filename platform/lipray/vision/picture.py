"""Sampling a decoded frame where it lies: only the pixels asked for are ever turned, scaled or converted."""

from math import ceil
from typing import NamedTuple

import cv2
import numpy as np
from av import VideoFrame
from av.video.reformatter import ColorRange

from lipray.vision.geometry import Pose

PLANAR_FORMATS = frozenset(f"yuv{j}{chroma}p" for j in ("", "j") for chroma in (420, 422, 444))
FULL_RANGE = np.clip(np.round((np.arange(256) - 16) * 255 / 219), 0, 255).astype(np.uint8)
FULL = ColorRange.JPEG
# FFmpeg converts neither YCgCo nor the matrices numbered after BT.2020's. Their first plane is grey too.
BT2020, UNCONVERTIBLE = 9, frozenset({8, *range(10, 18)})
MAX_STEP = 1.5  # source pixels per sample; beyond it, bilinear sampling aliases


class Plane(NamedTuple):
    """Pixels, in which the picture's point z lies at `direct` · z + `mirror` · conj(z) + `offset`."""

    pixels: np.ndarray
    direct: complex
    mirror: complex
    offset: complex
    limited: bool
    """Black is 16 and white 235."""

    def _locate(self, window: Pose) -> tuple[complex, complex, complex]:
        """In pixels: the window's centre, and its steps to the right and down."""
        scale, origin = window
        direct, mirror = self.direct * scale, self.mirror * scale.conjugate()
        centre = self.direct * origin + self.mirror * origin.conjugate() + self.offset
        return centre, direct + mirror, 1j * (direct - mirror)

    def around(self, window: Pose, width: float, height: float) -> "Plane":
        """The part under so many samples about the window's centre, shrunk until they cannot alias."""
        pixels, direct, mirror, offset, limited = self
        centre, right, down = self._locate(window)
        step = max(abs(right), abs(down))
        shrink = 1
        while step > MAX_STEP * shrink and 4 * shrink <= min(pixels.shape):
            shrink *= 2
        rows = _span(centre.imag, abs(right.imag) * width + abs(down.imag) * height, pixels.shape[0], shrink)
        columns = _span(
            centre.real, abs(right.real) * width + abs(down.real) * height, pixels.shape[1], shrink
        )
        part, offset = pixels[rows, columns], offset - complex(columns.start, rows.start)
        if shrink == 1:
            return Plane(part.copy(), direct, mirror, offset, limited)  # a copy lets go of the whole frame
        for _ in range(shrink.bit_length() - 1):  # OpenCV halves many times faster than it does other ratios
            part = cv2.resize(part, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        offset -= (shrink - 1) * (0.5 + 0.5j)
        return Plane(part, direct / shrink, mirror / shrink, offset / shrink, limited)

    def warp(self, window: Pose, width: int, height: int) -> np.ndarray:
        """(height, width) samples about the window's centre, as stored."""
        centre, right, down = self._locate(window)
        corner = centre - (right * (width - 1) + down * (height - 1)) / 2
        matrix = np.array(((right.real, down.real, corner.real), (right.imag, down.imag, corner.imag)))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self.pixels, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    def grey(self, window: Pose, width: int, height: int) -> np.ndarray:
        """As `warp`, from 0 for black to 255 for white."""
        samples = self.warp(window, width, height)
        return cv2.LUT(samples, FULL_RANGE) if self.limited else samples


def _span(centre: float, length: float, size: int, multiple: int) -> slice:
    """Never empty, and on a fixed grid, so that shrinking gives the same pixels wherever the face moves."""
    reach = length / 2 + multiple
    first, stop = int(centre - reach) & -multiple, (int(centre + reach) & -multiple) + multiple
    if first < 0 or stop > size:
        size &= -multiple
        first, stop = min(max(first, 0), size - multiple), min(max(stop, multiple), size)
    return slice(first, stop)


class Display(NamedTuple):
    """How stored pixels are shown: where one step right and one step down lead on the screen."""

    right: complex
    down: complex


class Picture:
    """One frame as a player would show it: `width` × `height` square pixels."""

    def __init__(self, frame: VideoFrame, display: Display) -> None:
        layout = frame.format.name
        if layout not in PLANAR_FORMATS:
            if frame.colorspace in UNCONVERTIBLE:
                frame.colorspace = BT2020
            frame = frame.reformat(format="yuv444p", dst_color_range=FULL, threads=1)
        self._planes = frame.planes
        self._across, self._along = display.right * frame.width, display.down * frame.height
        self.width = abs(self._across.real) + abs(self._along.real)
        self.height = abs(self._across.imag) + abs(self._along.imag)
        self.luma = self._plane(0, limited=frame.color_range != FULL and not layout.startswith("yuvj"))

    def _plane(self, index: int, limited: bool = False) -> Plane:
        plane = self._planes[index]
        width, height = plane.width, plane.height
        pixels = np.ndarray((height, width), np.uint8, plane, 0, (plane.line_size, 1))  # type: ignore[arg-type]
        right, down = self._across / width, self._along / height
        inverse = self.height / (2 * (right.conjugate() * down).imag)
        direct = inverse * (right.conjugate() + 1j * down.conjugate())
        mirror = -inverse * (right + 1j * down)
        return Plane(pixels, direct, mirror, complex(width - 1, height - 1) / 2, limited)

    def colour(self, window: Pose, side: int) -> np.ndarray:
        """(side, side, 3) RGB samples about the window's centre."""
        planes = (self.luma, self._plane(2), self._plane(1))
        samples = [plane.around(window, side, side).grey(window, side, side) for plane in planes]
        return cv2.cvtColor(cv2.merge(samples), cv2.COLOR_YCrCb2RGB)

    def thumbnail(self, cell: int) -> np.ndarray:
        """Grey, with a sample for each square of `cell` pixels a side."""
        window, size = Pose(cell / self.height, 0), (ceil(self.width / cell), ceil(self.height / cell))
        return self.luma.around(window, *size).warp(window, *size)

    def whole(self) -> np.ndarray:
        """(height, width) grey."""
        return self.luma.grey(Pose(1 / self.height, 0), max(round(self.width), 1), max(round(self.height), 1))
