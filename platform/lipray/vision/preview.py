"""A crop as the bytes of a file, to look at or to keep."""

from collections.abc import Callable
from io import BytesIO

import av
import cv2
import numpy as np

from lipray.units import FPS

SHEET_COLUMNS = 15
SHEET_FRAMES = 20 * SHEET_COLUMNS


def as_png(crop: np.ndarray) -> bytes:
    """The frames in reading order; of a long crop, frames at even intervals."""
    frames = crop[:: -(-len(crop) // SHEET_FRAMES)]
    columns = min(len(frames), SHEET_COLUMNS)
    frames = np.pad(frames, ((0, -len(frames) % columns), (0, 0), (0, 0)))
    size = crop.shape[1]
    sheet = frames.reshape(-1, columns, size, size).swapaxes(1, 2).reshape(-1, columns * size)
    return cv2.imencode(".png", sheet)[1].tobytes()


def as_mp4(crop: np.ndarray) -> bytes:
    file = BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("h264", rate=FPS, options={"crf": "10"})
        stream.width = stream.height = crop.shape[1] + crop.shape[1] % 2  # players need an even size
        for frame in crop:
            grey = av.VideoFrame.from_ndarray(np.dstack([frame] * 3), format="rgb24")
            video.mux(stream.encode(grey))
        video.mux(stream.encode())
    return file.getvalue()


def as_npy(crop: np.ndarray) -> bytes:
    file = BytesIO()
    np.save(file, crop)
    return file.getvalue()


ENCODERS: dict[str, Callable[[np.ndarray], bytes]] = {".png": as_png, ".mp4": as_mp4, ".npy": as_npy}
