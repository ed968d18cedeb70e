"""A classifier as an ONNX graph from features to scores, for any batch size and numbers of frames."""

import json
import logging
import warnings
from copy import deepcopy
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn
from torch.export import Dim

from gatepool.batch import Batch, Frames
from gatepool.engine.onnx_recurrent import use_onnx_nodes
from gatepool.errors import GatepoolError
from gatepool.tasks import Task
from gatepool.tasks.classification import Classification
from gatepool_kernels import use_backend

_TOLERANCE = 1e-3
_CHECKED_SHAPES = ((1, 1), (2, 40), (7, 4))


class _Scores(nn.Module):
    """Takes each modality's values and then its lengths."""

    def __init__(self, task: Classification) -> None:
        super().__init__()
        self.task, self.taken = task, task.schema.taken
        self.names = [each for name in self.taken for each in (name, f"{name}_lengths")]

    def forward(self, tensors: list[Tensor]) -> Tensor:
        inputs = dict(zip(self.taken, map(Frames, tensors[::2], tensors[1::2]), strict=True))
        nothing = torch.zeros_like(tensors[1])
        for name in self.task.schema.ignored:
            width = self.task.schema.modalities[name].width or 0
            inputs[name] = Frames(nothing[:, None, None].float().expand(-1, 1, width), nothing)
        return self.task.judge(Batch(inputs, nothing))[0].masked_fill(self.task.untrained, 0)

    def example(self, batch: int, frames: int) -> list[Tensor]:
        """Modalities differ in length, and a later sample may lack one."""
        random, tensors = torch.Generator().manual_seed(frames), []
        for place, modality in enumerate(self.taken.values()):
            values = torch.randn(batch, frames + place, modality.width or 0, generator=random)
            lengths = torch.randint(frames + place + 1, (batch,), generator=random)
            lengths[0] = frames + place
            tensors += [(128 + 40 * values).clamp(0, 255).byte() if modality.dtype == "uint8" else values, lengths]
        return tensors


def write_onnx(task: Task, path: Path) -> float:
    """Returns the greatest difference from torch's scores in onnxruntime, at other shapes than were traced."""
    if not isinstance(task, Classification) or task.predicts_from_captions:
        raise GatepoolError("only a classifier of features can be exported to ONNX: leave out --onnx")
    for name, modality in task.schema.modalities.items():
        if modality.kind != "features":
            raise GatepoolError(f"ONNX goes from features to scores, but {name!r} is {modality.kind}: extract it first")
    scores = _Scores(task).eval()
    with torch.no_grad(), use_backend("reference"):
        program = _traced(deepcopy(scores))
        facts = {"classes": task.schema.classes.names, "thresholds": task.thresholds}
        program.model.metadata_props.update({name: json.dumps(values) for name, values in facts.items()})
        if any(isinstance(each.shape[0], int) for each in program.model.graph.inputs if each.shape):
            raise GatepoolError("this model fixes its batch size when it is traced: write x.shape[0] for len(x)")
        program.save(path)

        session, gaps = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), []
        for shape in _CHECKED_SHAPES:
            tensors = scores.example(*shape)
            (found,) = session.run(None, dict(zip(scores.names, map(Tensor.numpy, tensors), strict=True)))
            gaps.append((scores(tensors) - torch.from_numpy(found)).abs().max())
    if not (difference := float(torch.stack(gaps).max())) <= _TOLERANCE:
        raise GatepoolError(f"in onnxruntime the scores differ by {difference:.2g}: leave out --onnx")
    return difference


def _traced(scores: _Scores) -> torch.onnx.ONNXProgram:
    use_onnx_nodes(scores)
    batch = Dim("batch")
    shapes = [each for n in range(len(scores.taken)) for each in ({0: batch, 1: Dim(f"frames{n}")}, {0: batch})]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                scores,
                (scores.example(3, 5),),
                dynamic_shapes=(shapes,),
                input_names=scores.names,
                output_names=["scores"],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise GatepoolError(f"torch cannot export this model to ONNX: {cause}") from error
    assert program is not None
    # Each node would otherwise name the paths of the source files that made it.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program
