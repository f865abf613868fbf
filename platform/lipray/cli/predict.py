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
from lipray.cli.reading import (
    BoostOption,
    CroppedOption,
    FaceOption,
    GrammarOption,
    LimitsOption,
    PhrasesOption,
    WordsOption,
    face_choice,
    guidance_of,
)
from lipray.errors import LiprayError, VideoError

if TYPE_CHECKING:
    from lipray.transcript import Result

Outcome = TypeVar("Outcome")

MOST_AT_ONCE = 4  # videos; each one's crops are held in memory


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
    limits: LimitsOption = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or auto.")] = "auto",
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read videos with a model. One that cannot be read is reported, and the others are still read."""
    form = "json" if as_json else form
    if form in ("srt", "vtt") and len(videos) > 1:
        raise LiprayError(f"--format {form} makes the subtitles of one video; run it once for each")

    from lipray.config.loading import load_limits
    from lipray.recognizer import Recognizer
    from lipray.transcript import WRITERS
    from lipray.vision.networks import STDERR_LOCK

    guidance = guidance_of(phrases, words, grammar, boost)
    options: dict[str, Any] = {"face": face_choice(face), "cropped": cropped, "boundary": boundary}
    reader = Recognizer.load(model, device, limits=load_limits(limits or ()), trust_code=trust_code)

    def read(video: str) -> "Result | VideoError":
        try:
            return reader.predict(video, beam_width=beam_width, n_best=n_best, guidance=guidance, **options)
        except VideoError as error:
            return error.with_traceback(None)

    failed = False
    for video, result in zip(videos, _side_by_side(read, videos), strict=True):
        if isinstance(result, VideoError):
            with STDERR_LOCK:
                print(f"error: {result}", file=sys.stderr, flush=True)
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
