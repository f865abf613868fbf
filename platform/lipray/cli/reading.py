"""The options of the verbs that read videos."""

from typing import TYPE_CHECKING, Annotated

import typer

from lipray.errors import LiprayError

if TYPE_CHECKING:
    from lipray.config.crop import FaceChoice
    from lipray.decoding import Guidance

FaceOption = Annotated[
    str | None, typer.Option(help="Whom to read: speaking, largest, or a number, 1 being leftmost.")
]
CroppedOption = Annotated[bool, typer.Option("--cropped", help="The videos show the mouth alone.")]
PhrasesOption = Annotated[str | None, typer.Option(metavar="FILE", help="The only sentences allowed.")]
WordsOption = Annotated[str | None, typer.Option(metavar="FILE", help="The only words allowed.")]
GrammarOption = Annotated[str | None, typer.Option(metavar="FILE", help="A JSGF grammar.")]
BoostOption = Annotated[list[str] | None, typer.Option(metavar="WORD[:WEIGHT]", help="Favour a word.")]
LimitsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="limits.KEY=VALUE", help="Change max_video_seconds or max_frame_side."),
]


def guidance_of(
    phrases: str | None, words: str | None, grammar: str | None, boost: list[str] | None
) -> "Guidance | None":
    from lipray.decoding import Guidance
    from lipray.recognizer import parse_boost
    from lipray.storage import locate

    if not (phrases or words or grammar or boost):
        return None
    files = [locate(name) if name else None for name in (phrases, words, grammar)]
    return Guidance(phrases=files[0], words=files[1], grammar=files[2], boost=map(parse_boost, boost or ()))


def face_choice(typed: str | None) -> "FaceChoice | None":
    from pydantic import TypeAdapter, ValidationError

    from lipray.config.crop import FaceChoice

    try:
        return TypeAdapter[FaceChoice | None](FaceChoice | None).validate_python(typed)
    except ValidationError:
        raise LiprayError(f"--face must be speaking, largest or a number from 1, not {typed!r}") from None
