"""The verb that takes a model to other runtimes."""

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
        raise LiprayError("exporting needs the onnx extra; in lipray's checkout, run pip install '.[onnx]'")

    from lipray.bundles.bundle import Bundle
    from lipray.bundles.registry import resolve
    from lipray.models.export import to_onnx
    from lipray.storage import locate, publish

    if (target := locate(out)).exists():
        raise LiprayError(f"{out} exists; name a new file")
    bundle = Bundle.read(resolve(model))
    about = bundle.manifest
    publish(target, to_onnx(bundle.network(trust_code), about.crop.size, about.labels), replace=False)
    print(f"ONNX model: {target}")
