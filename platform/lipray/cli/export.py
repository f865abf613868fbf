"""The verb that takes a model to other runtimes."""

import json
from importlib.util import find_spec
from typing import Annotated

import typer

from lipray.cli.options import ModelArgument, TrustOption
from lipray.errors import LiprayError


def export(
    model: ModelArgument,
    out: Annotated[str, typer.Option(help="The .onnx file to write.")],
    trust_code: TrustOption = False,
) -> None:
    """Write a model's network as ONNX: crops of any number and length in, log-probabilities out."""
    if not find_spec("onnxscript"):
        raise LiprayError("exporting needs two more packages; run pip install onnx onnxscript")

    from lipray.bundles.bundle import Bundle
    from lipray.bundles.registry import resolve
    from lipray.progress import console
    from lipray.storage import locate, publish

    if (target := locate(out)).exists():
        raise LiprayError(f"{out} exists; name a new file")
    bundle = Bundle.read(source := resolve(model))
    about = bundle.manifest
    # A name stands for its promoted version, which may not be the newest.
    console.print(f"Exporting {source}")

    from lipray.models.export import to_onnx

    metadata = {"labels": json.dumps(about.labels), "crop": about.crop.model_dump_json()}
    publish(target, to_onnx(bundle.network(trust_code), about.crop.size, metadata), replace=False)
    print(f"ONNX model: {target}")
