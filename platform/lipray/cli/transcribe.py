"""The verb that reads many videos."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from lipray.cli.options import (
    ClusterOption,
    JsonOption,
    ModelArgument,
    TrustOption,
    load_resources,
    require_lasting,
)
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


def transcribe(
    model: ModelArgument,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder of videos, or a manifest.")],
    out: Annotated[str, typer.Option(help="A .parquet or .jsonl file, or a folder for transcripts.parquet.")],
    face: FaceOption = None,
    cropped: CroppedOption = False,
    phrases: PhrasesOption = None,
    words: WordsOption = None,
    grammar: GrammarOption = None,
    boost: BoostOption = None,
    limits: LimitsOption = None,
    cluster: ClusterOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read many videos on Ray Data, into a row each. A rerun reads only what is new or changed."""
    resources, choice = load_resources(cluster), face_choice(face)
    require_lasting(out, "--out")
    guidance = guidance_of(phrases, words, grammar, boost)

    from lipray.config.loading import load_limits
    from lipray.stages import transcribe as stage

    done = stage.transcribe(
        model,
        source,
        out,
        resources,
        face=choice,
        cropped=cropped,
        guidance=guidance,
        limits=load_limits(limits or ()),
        trust_code=trust_code,
    )
    print(json.dumps(asdict(done)) if as_json else done.summary())
