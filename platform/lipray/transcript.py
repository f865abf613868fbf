"""What a video was read as, and that as text or subtitles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from html import escape
from math import prod
from textwrap import fill
from typing import Any, Self

from lipray.decoding.results import Reading, Word
from lipray.units import FPS
from lipray.vision import Quality

LINE_CHARACTERS = 42  # as broadcasters have it, with two lines to a cue


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment(Reading):
    """A part of a video that was read in one piece. All its times are seconds into the video."""

    start: float
    end: float

    @classmethod
    def of(cls, reading: Reading, frames: range) -> Self:
        start = frames.start / FPS
        words = tuple(
            replace(word, start=round(start + word.start, 3), end=round(start + word.end, 3))
            for word in reading.words
        )
        return cls(**_fields(replace(reading, words=words)), start=start, end=frames.stop / FPS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Reading):
    """A whole video. With several segments, it is uncertain if any is, and only they have alternatives."""

    segments: tuple[Segment, ...]
    """Those in which something was read."""
    face: Quality
    model: str
    """The name and version of the model that answered."""

    @classmethod
    def of(cls, segments: Sequence[Segment], face: Quality, model: str) -> Self:
        spoken = tuple(segment for segment in segments if segment.text)
        if len(spoken) == 1:
            whole: Reading = spoken[0]
        elif spoken:
            whole = Reading(
                " ".join(segment.text for segment in spoken),
                prod(segment.confidence for segment in spoken),
                any(segment.uncertain for segment in spoken),
                tuple(word for segment in spoken for word in segment.words),
            )
        else:
            whole = Reading("", 0.0, uncertain=True, no_match=any(segment.no_match for segment in segments))
        return cls(**_fields(whole), segments=spoken, face=face, model=model)


def _fields(reading: Reading) -> dict[str, Any]:
    return {field.name: getattr(reading, field.name) for field in fields(Reading)}


def as_text(result: Result) -> str:
    """A line for each segment."""
    return "".join(_marked(part.text, part.uncertain) + "\n" for part in result.segments or [result])


def as_srt(result: Result) -> str:
    # SRT has no escapes, and players obey <tags> and {\codes}: these brackets only look like them.
    harmless = str.maketrans("<>{}", "\u2039\u203a\uff5b\uff5d")
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(harmless)}\n\n"
        for number, (start, end, text) in enumerate(_cues(result), 1)
    )


def as_vtt(result: Result) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{escape(text, quote=False)}\n\n"
        for start, end, text in _cues(result)
    )


WRITERS: dict[str, Callable[[Result], str]] = {"text": as_text, "srt": as_srt, "vtt": as_vtt}


def _cues(result: Result) -> Iterator[tuple[float, float, str]]:
    for segment in result.segments:
        cues: list[list[Word]] = []
        for word in segment.words or [Word(segment.text, segment.start, segment.end, segment.confidence)]:
            if cues and _wrapped([*cues[-1], word], segment.uncertain).count("\n") < 2:
                cues[-1].append(word)
            else:
                cues.append([word])
        yield from ((cue[0].start, cue[-1].end, _wrapped(cue, segment.uncertain)) for cue in cues)


def _wrapped(words: Sequence[Word], uncertain: bool) -> str:
    return fill(_marked(" ".join(word.text for word in words), uncertain), LINE_CHARACTERS)


def _marked(text: str, uncertain: bool) -> str:
    """Plain text has no other way to tell a guess from a reading."""
    return f"{text} (uncertain)".strip() if uncertain else text


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, ms = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{ms:03}"
