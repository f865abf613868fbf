"""The verb that reads videos without Ray."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from lipray.cli.options import JsonOption, ModelArgument, TrustOption
from lipray.errors import VideoError


def predict(
    model: ModelArgument,
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...")],
    boundary: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="START END", help="When the word is spoken, in seconds, if the model needs that."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda or auto.")] = "auto",
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read videos with a model. One that cannot be read is reported, and the others are still read."""
    from lipray.recognizer import Recognizer

    reader = Recognizer.load(model, device, trust_code=trust_code)
    failed = False
    for video in videos:
        try:
            result = reader.predict(video, boundary=boundary)
        except VideoError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
            continue
        text = f"{result.text} (uncertain)".strip() if result.uncertain else result.text
        line = f"{video}: {text}" if len(videos) > 1 else text
        print(json.dumps({"video": video} | asdict(result)) if as_json else line)
    raise typer.Exit(int(failed))
