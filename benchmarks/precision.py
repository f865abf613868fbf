"""What bf16 and int8 would cost in words, and what they gain in time on this processor.

    python benchmarks/precision.py MODEL DATASET [--speed-only]

int8 is the ResNet, which is most of a large model's work, as a static QDQ graph on ONNX Runtime, calibrated
on the dataset's training clips. Times are of the ResNet alone, on one test clip.
"""

import argparse
import os
import warnings
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import torch
from model import seconds
from onnxruntime.quantization import QuantType, quantize_static

from lipray import Recognizer
from lipray.evaluation.metrics import count_errors
from lipray.shards.codec import decode_crop
from lipray.shards.dataset import Dataset
from lipray.training.clips import read_with_arrow

CALIBRATION_CLIPS = 16


class Int8(torch.nn.Module):
    def __init__(self, resnet, samples):
        super().__init__()
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            exact, quantised = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
            shapes = [{0: "frames"}]
            torch.onnx.export(
                resnet,
                (samples[0].clone(),),
                exact,
                input_names=["maps"],
                dynamic_shapes=shapes,
                verbose=False,
            )
            feeds = ({"maps": maps.contiguous().numpy()} for maps in samples)
            quantize_static(
                exact,
                quantised,
                SimpleNamespace(get_next=partial(next, feeds, None)),
                per_channel=True,
                reduce_range=True,  # without VNNI, sums of 8-bit products overflow
                activation_type=QuantType.QUInt8,
            )
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            self.session = onnxruntime.InferenceSession(quantised, options)

    def forward(self, maps):
        return torch.from_numpy(self.session.run(None, {"maps": maps.contiguous().numpy()})[0])


def resnet_inputs(reader, crops):
    inputs, resnet = [], reader.scorer.network.frontend.blocks
    with resnet.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        for crop in crops:
            reader.log_probs([crop])
    return inputs


def clips(dataset, split, most=None):
    rows = list(islice(read_with_arrow(dataset.shards(split)), most))
    return [decode_crop(row["crop"]) for row in rows], [row["text"] for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("dataset", type=Dataset.open)
    parser.add_argument(
        "--speed-only", action="store_true", help="for a model that was trained on other data"
    )
    options = parser.parse_args()
    crops, texts = clips(options.dataset, "test", 1 if options.speed_only else None)
    for precision in ("fp32", "bf16", "int8"):
        reader = Recognizer.load(options.model, precision="bf16" if precision == "bf16" else "fp32")
        frontend, (maps,) = reader.scorer.network.frontend, resnet_inputs(reader, crops[:1])
        if precision == "int8":
            samples = resnet_inputs(reader, clips(options.dataset, "train", CALIBRATION_CLIPS)[0])
            frontend.blocks = Int8(frontend.blocks, samples)
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=reader.scorer.bf16):
            taken = seconds(partial(frontend.blocks, maps), maps.device, 1 if precision == "bf16" else 5)
        print(f"{precision}: ResNet {taken * 1e3:.1f} ms", flush=True)
        if not options.speed_only:
            read = [reader.decoder.read(scores).text for scores in reader.log_probs(crops)]
            wrong, words = map(sum, zip(*map(partial(count_errors, "wer"), texts, read), strict=True))
            print(f"{precision}: {wrong} errors in {words} words", flush=True)


if __name__ == "__main__":
    main()
