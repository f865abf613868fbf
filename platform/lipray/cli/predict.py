"""The verb that reads videos without Ray."""

import json
import sys
from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lipray.cli.options import JsonOption, ModelArgument, TrustOption
from lipray.errors import LiprayError, VideoError

if TYPE_CHECKING:
    from lipray.config.crop import FaceChoice

FaceOption = Annotated[
    str | None, typer.Option(help="Whom to read: speaking, largest, or a number, 1 being leftmost.")
]
CroppedOption = Annotated[bool, typer.Option("--cropped", help="The videos show the mouth alone.")]


def predict(
    model: ModelArgument,
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...")],
    form: Annotated[
        Literal["text", "json", "srt", "vtt"], typer.Option("--format", help="How to print what was read.")
    ] = "text",
    face: FaceOption = None,
    cropped: CroppedOption = False,
    boundary: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="START END", help="When the word is spoken, in seconds, if the model needs that."
        ),
    ] = None,
    beam_width: Annotated[
        int | None, typer.Option(min=1, help="Partial sentences kept in the search.")
    ] = None,
    n_best: Annotated[int | None, typer.Option(min=1, help="Answers to give in JSON.")] = None,
    phrases: Annotated[str | None, typer.Option(metavar="FILE", help="The only sentences allowed.")] = None,
    words: Annotated[str | None, typer.Option(metavar="FILE", help="The only words allowed.")] = None,
    grammar: Annotated[str | None, typer.Option(metavar="FILE", help="A JSGF grammar.")] = None,
    boost: Annotated[list[str] | None, typer.Option(metavar="WORD", help="Favour a word.")] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or auto.")] = "auto",
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read videos with a model. One that cannot be read is reported, and the others are still read."""
    form = "json" if as_json else form
    if form in ("srt", "vtt") and len(videos) > 1:
        raise LiprayError(f"--format {form} makes the subtitles of one video; run it once for each")

    from lipray.config.decode import DecodeConfig
    from lipray.decoding import Guidance
    from lipray.recognizer import Recognizer
    from lipray.transcript import WRITERS

    config = DecodeConfig(phrases=phrases, words=words, grammar=grammar, boost=boost or [])
    guidance = Guidance.from_config(config) if phrases or words or grammar or boost else None
    options: dict[str, Any] = {"face": face_choice(face), "cropped": cropped, "boundary": boundary}
    reader = Recognizer.load(model, device, trust_code=trust_code)
    failed = False
    for video in videos:
        try:
            result = reader.predict(video, beam_width=beam_width, n_best=n_best, guidance=guidance, **options)
        except VideoError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
            continue
        if form == "json":
            print(json.dumps({"video": video} | asdict(result)), flush=True)
        else:
            prefix = f"{video}: " if len(videos) > 1 else ""
            print(indent(WRITERS[form](result), prefix), end="", flush=True)
    raise typer.Exit(int(failed))


def face_choice(typed: str | None) -> "FaceChoice | None":
    from pydantic import TypeAdapter, ValidationError

    from lipray.config.crop import FaceChoice

    try:
        return TypeAdapter[FaceChoice | None](FaceChoice | None).validate_python(typed)
    except ValidationError:
        raise LiprayError(f"--face must be speaking, largest or a number from 1, not {typed!r}") from None
