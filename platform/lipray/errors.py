"""Mistakes that a user can mend. Any other exception is a bug, and keeps its traceback."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum


class LiprayError(Exception):
    """Bad input or settings. The message names the culprit and the remedy in a line or two."""


class Reason(StrEnum):
    """Why a video gave no crop."""

    MISSING = "missing"
    EMPTY = "empty"
    UNREADABLE = "unreadable"
    NO_VIDEO = "no_video"
    NO_FACE = "no_face"
    TOO_LARGE = "too_large"
    TOO_LONG = "too_long"
    DECODER_CRASH = "decoder_crash"
    NO_TEXT = "no_text"
    BAD_TIMES = "bad_times"
    TOO_FEW_FRAMES = "too_few_frames"


class VideoError(LiprayError):
    """A video that cannot be cropped, through a fault of its own."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)  # both, so that it can be pickled between processes
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


@contextmanager
def s3_errors() -> Iterator[None]:
    """Report missing credentials, or an outage that outlasted s3fs's retries, without a traceback."""
    try:
        yield
    except Exception as error:
        botocore = sys.modules.get("botocore.exceptions")  # slow to import, and there if it raised this
        if not (botocore and isinstance(error, botocore.BotoCoreError)):
            raise
        raise LiprayError(
            f"S3 failed: {error}\nCheck the credentials and AWS_ENDPOINT_URL; finished work is kept."
        ) from error


def cause_in(traceback: str) -> str | None:
    """The last error in a worker's traceback, such as `ValueError: why`, without Ray's wrappers around it."""
    causes = re.findall(r"^(?!ray\.)[\w.]+(?:Error|Exception): .*", traceback, re.MULTILINE)
    return causes[-1] if causes else None
