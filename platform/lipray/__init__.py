"""Lip reading from raw video to an HTTP endpoint, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lipray.errors import LiprayError, VideoError

if TYPE_CHECKING:
    from lipray.decoding import BeamDecoder
    from lipray.recognizer import Recognizer
    from lipray.vision import mouth_crop

__all__ = ["BeamDecoder", "LiprayError", "Recognizer", "VideoError", "mouth_crop"]

# Imported on first use: torch, Numba and PyAV take seconds, and `lipray --help` needs none of them.
_HOMES = {"BeamDecoder": "decoding", "Recognizer": "recognizer", "mouth_crop": "vision"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lipray' has no attribute {name!r}")
    return getattr(import_module(f"lipray.{_HOMES[name]}"), name)
