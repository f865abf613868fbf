"""A network as ONNX, with its preprocessing inside."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from copy import copy

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from lipray.errors import LiprayError
from lipray.models.inputs import Layout, centre_window, normalise
from lipray.models.network import Network


class FromCrops(nn.Module):
    """What `Scorer` does, in tensor operations alone."""

    shrink: Tensor

    def __init__(self, network: Network, side: int) -> None:
        super().__init__()
        self.network = network
        # Resizing is linear, so resizing the identity gives the matrix that does it.
        size = (side, network.config.input.resize)
        shrink = cv2.resize(np.eye(side, dtype=np.float32), size, interpolation=cv2.INTER_AREA)
        self.register_buffer("shrink", torch.from_numpy(shrink))

    def forward(self, crops: Tensor, lengths: Tensor, boundaries: Tensor | None = None) -> Tensor:
        """uint8 (batch, frames, side, side), int64 (batch,) and bool (batch, frames) → log-probabilities."""
        batch, frames = crops.shape[:2]
        view, every = self.network.config.input, torch.arange(batch * frames)
        mask = (torch.arange(frames) < lengths[:, None])[..., None]
        ties = 0.01 if crops.shape[2] == 2 * view.resize else 0  # OpenCV rounds them up only when it halves
        pixels = (self.shrink @ crops.float() @ self.shrink.T + ties).round()
        layout = Layout(mask, every, every.view(batch, frames))
        logits: Tensor = self.network(normalise(centre_window(pixels, view), mask, view), layout, boundaries)
        return logits.log_softmax(-1)


def to_onnx(network: Network, side: int, metadata: Mapping[str, str]) -> bytes:
    """Tracing takes many seconds, so an ensemble's members share one trace."""
    first = copy(network)
    first._modules = network._modules | {"peers": nn.ModuleList()}
    program = _trace(first, side)
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # a stack trace, with this machine's paths
    members = []
    for member in [first, *network.peers]:
        weights = member.state_dict(prefix="network.")
        program.apply_weights({name: weights[name] for name in weights.keys() & graph.initializers.keys()})
        members.append(program.model_proto)
    model = _averaged(members) if network.peers else members[0]
    onnx.helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def _trace(network: Network, side: int) -> torch.onnx.ONNXProgram:
    inputs = {"crops": torch.zeros(2, 9, side, side, dtype=torch.uint8), "lengths": torch.tensor([9, 7])}
    shapes = [{0: "batch", 1: "frames"}, {0: Dim.DYNAMIC}]
    if network.config.boundaries:
        inputs["boundaries"] = torch.zeros(2, 9, dtype=torch.bool)
        shapes.append({0: Dim.DYNAMIC, 1: Dim.DYNAMIC})
    for name in ("torch.onnx", "onnx_ir"):  # they warn of torchvision, and of each weight that is left alone
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                FromCrops(network, side).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["log_probs"],
                dynamic_shapes=shapes,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise LiprayError(
            f"PyTorch cannot export the back-end {network.config.backend.kind} with variable lengths; "
            "train with a convolutional one, or serve this model with lipray serve"
        ) from error
    assert program
    # While they pass for inputs, the optimiser leaves the weights as they are, fit to be exchanged.
    graph = program.model.graph
    graph.inputs.extend(graph.initializers.values())
    program.optimize()
    while len(graph.inputs) > len(inputs):
        graph.inputs.pop()
    return program


def _averaged(members: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """The mean of log-probabilities differs from that of logits by a constant, which the softmax removes."""
    model = members[0]
    graphs = [
        onnx.compose.add_prefix_graph(member.graph, f"member{number}.", rename_inputs=False)
        for number, member in enumerate(members)
    ]
    head = [
        onnx.helper.make_node("Mean", [graph.output[0].name for graph in graphs], ["mean"]),
        onnx.helper.make_node("LogSoftmax", ["mean"], ["log_probs"]),
    ]
    nodes = [node for graph in graphs for node in graph.node] + head
    weights = [weight for graph in graphs for weight in graph.initializer]
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "ensemble", model.graph.input, model.graph.output, weights)
    )
    return model
