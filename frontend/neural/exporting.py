"""Writing a network as ONNX, with WeSpeaker's names and shapes."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from voxbayes.frontend.neural.network import Network

_GATES = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}  # torch's, in ONNX's order


class _Recurrent(nn.Module):
    """ONNX's own operator in place of a GRU or an LSTM, which torch's tracing ties to one number of frames."""

    def __init__(self, layer: nn.RNNBase) -> None:
        super().__init__()
        self.kind, self.size = layer.mode, layer.hidden_size
        parts = [part.detach().unflatten(0, (-1, self.size))[_GATES[self.kind]] for part in layer.parameters()]
        self.arrays = nn.ParameterList(part.flatten(0, 1)[None] for part in (*parts[:2], torch.cat(parts[2:])))

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        attributes: dict[str, Any] = {"hidden_size": self.size}
        if self.kind == "GRU":
            attributes["linear_before_reset"] = 1
        shape = x.shape[1], 1, x.shape[0], self.size
        inputs = [x.transpose(0, 1), *self.arrays]
        states = torch.onnx.ops.symbolic(self.kind, inputs, attributes, dtype=x.dtype, shape=shape)
        return states[:, 0].transpose(0, 1), None


def exported(network: Network, bins: int, metadata: dict[str, str]) -> bytes:
    for name, layer in network.pooling.named_children():
        if isinstance(layer, nn.RNNBase):
            setattr(network.pooling, name, _Recurrent(layer).eval())
    example = torch.zeros(2, 7 * network.trunk.stride + 1, bins)
    free = {0: "batch", 1: "frames"}
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it remarks on each torchvision operator that it lacks
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network, (example,), input_names=["feats"], output_names=["embs"], dynamic_shapes=[free], verbose=False
            )
    finally:
        logger.setLevel(level)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()
