"""The verb that reads videos without Ray."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from lipray.cli.options import JsonOption, ModelArgument, TrustOption
from lipray.errors import LiprayError, VideoError

if TYPE_CHECKING:
    from lipray.config.crop import FaceChoice
    from lipray.decoding import Guidance
    from lipray.transcript import Result

Outcome = TypeVar("Outcome")

MOST_AT_ONCE = 4  # videos; each one's crops are held in memory

FaceOption = Annotated[
    str | None, typer.Option(help="Whom to read: speaking, largest, or a number, 1 being leftmost.")
]
CroppedOption = Annotated[bool, typer.Option("--cropped", help="The videos show the mouth alone.")]
PhrasesOption = Annotated[str | None, typer.Option(metavar="FILE", help="The only sentences allowed.")]
WordsOption = Annotated[str | None, typer.Option(metavar="FILE", help="The only words allowed.")]
GrammarOption = Annotated[str | None, typer.Option(metavar="FILE", help="A JSGF grammar.")]
BoostOption = Annotated[list[str] | None, typer.Option(metavar="WORD[:WEIGHT]", help="Favour a word.")]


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
    phrases: PhrasesOption = None,
    words: WordsOption = None,
    grammar: GrammarOption = None,
    boost: BoostOption = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or auto.")] = "auto",
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read videos with a model. One that cannot be read is reported, and the others are still read."""
    form = "json" if as_json else form
    if form in ("srt", "vtt") and len(videos) > 1:
        raise LiprayError(f"--format {form} makes the subtitles of one video; run it once for each")

    from lipray.recognizer import Recognizer
    from lipray.transcript import WRITERS

    guidance = guidance_of(phrases, words, grammar, boost)
    options: dict[str, Any] = {"face": face_choice(face), "cropped": cropped, "boundary": boundary}
    reader = Recognizer.load(model, device, trust_code=trust_code)

    def read(video: str) -> "Result | VideoError":
        try:
            return reader.predict(video, beam_width=beam_width, n_best=n_best, guidance=guidance, **options)
        except VideoError as error:
            return error.with_traceback(None)

    failed = False
    for video, result in zip(videos, _side_by_side(read, videos), strict=True):
        if isinstance(result, VideoError):
            print(f"error: {result}", file=sys.stderr)
            failed = True
        elif form == "json":
            print(json.dumps({"video": video} | asdict(result)), flush=True)
        else:
            prefix = f"{video}: " if len(videos) > 1 else ""
            print(indent(WRITERS[form](result), prefix), end="", flush=True)
    raise typer.Exit(int(failed))


def _side_by_side(read: Callable[[str], Outcome], videos: list[str]) -> Iterator[Outcome]:
    """In order."""
    import torch

    cores = torch.get_num_threads()
    if (threads := min(cores, len(videos), MOST_AT_ONCE)) == 1:
        yield from map(read, videos)
        return
    with ExitStack() as stack:
        # Ctrl-C would wait for each thread to finish its video, and there is nothing to clean up.
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(cores // threads,))
        stack.callback(pool.shutdown, cancel_futures=True)
        yield from pool.map(read, videos)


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
