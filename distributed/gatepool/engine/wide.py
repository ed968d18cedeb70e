"""A very large `nn.Linear` whose gradient is never stored, with its inputs split among a node's ranks.

docs/performance.md gives the reasons.
"""

from collections import Counter
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gatepool.errors import GatepoolError
from gatepool.parallel import node_groups, world_size
from gatepool_kernels import Factors

MOST_FACTORED_ROWS = 1024
"""Past this, writing the gradient once costs less than the factors' Gram matrices and memory."""


class WideLinear(nn.Module):
    """A `Piece` that DeepSpeed does not see: its weight is a plain attribute, stored [in, out]."""

    is_matrix = True

    def __init__(self, name: str, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self.bias = f"{name}.weight", linear.bias
        self._node, self._peers = node_groups(world_size())
        self.replicas = self._peers.size
        self._widths = [len(part) for part in linear.weight.T.tensor_split(self._node.size)]

        weight = linear.weight.detach()
        if world_size() > 1:
            dist.broadcast(weight, 0)
        self.master = self.part_of(weight).clone(memory_format=torch.contiguous_format)
        self.working_copy = None if dtype == torch.float32 else self.master.to(dtype)
        # Autograd would skip the backward pass if nothing before this layer were trained.
        self._anchor = weight.new_zeros((), requires_grad=True)
        self._factors: list[Factors] = []
        self._folded: Tensor | None = None

    @property
    def weight(self) -> NoReturn:
        raise GatepoolError(f"the model reads {self.name} without calling its layer: set train.wide=null")

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).to(self._operand.dtype)
        out: Tensor = _Product.apply(rows, self._anchor, self).view(*x.shape[:-1], -1)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def take_gradient(self) -> Tensor | Factors:
        if self._factors and self._folded is None and self._peers.size == 1:
            factors, self._factors = self._factors, []
            return factors[0] if len(factors) == 1 else Factors(*map(torch.cat, zip(*factors, strict=True)))
        self._fold()
        gradient, self._folded = self._folded, None
        return self._peers.sum(torch.zeros_like(self._operand) if gradient is None else gradient)

    def whole(self, local: Tensor) -> Tensor:
        if self._node.size == 1:
            return local.T
        joined = local.new_zeros(sum(self._widths), local.shape[1]).T
        self.part_of(joined).copy_(local)
        return self._node.sum(joined.T).T

    def part_of(self, whole: Tensor) -> Tensor:
        return whole.T.tensor_split(self._node.size)[self._node.rank]

    @property
    def _operand(self) -> Tensor:
        return self.master if self.working_copy is None else self.working_copy

    def _project(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """This rank's output, and the inputs that met its part of the weight."""
        inputs = self._node.rows_to_columns(rows, self._widths)
        partial = inputs @ self._operand
        if self._node.size == 1:
            return partial, inputs
        return self._node.sum_own_rows(partial.float()).to(partial.dtype), inputs

    def _project_back(self, inputs: Tensor, d_out: Tensor, needs_d_rows: bool) -> Tensor | None:
        d_out = self._node.stack_rows(d_out)
        self._factors.append(Factors(inputs, d_out / world_size() if world_size() > 1 else d_out))
        if sum(len(factors.inputs) for factors in self._factors) > MOST_FACTORED_ROWS:
            self._fold()
        return self._node.columns_to_rows(d_out @ self._operand.T, self._widths) if needs_d_rows else None

    def _fold(self) -> None:
        for inputs, d_out in self._factors:
            product = inputs.T @ d_out
            self._folded = product if self._folded is None else self._folded.float().add_(product)
        self._factors = []


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, anchor: Tensor, layer: WideLinear) -> Tensor:
        out, inputs = layer._project(rows)
        ctx.layer = layer
        ctx.save_for_backward(inputs)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, None, None]:
        (inputs,) = ctx.saved_tensors
        return ctx.layer._project_back(inputs.detach(), d_out, ctx.needs_input_grad[0]), None, None


def widen_linears(model: nn.Module, least_weights: int, rank_batch: int, dtype: torch.dtype) -> list[WideLinear]:
    """Swap each trained `nn.Linear` that gains from it for a `WideLinear`."""
    uses: Counter[Tensor] = Counter(
        weight for _, weight in model.named_parameters(remove_duplicate=False) if weight.requires_grad
    )
    stacked_rows = rank_batch * node_groups(world_size())[0].size
    widened: list[WideLinear] = []
    # A part says `widens = False` if it reads its layers' weights, or if ranks give them different numbers of rows.
    exempt = {layer for part in model.modules() if not getattr(part, "widens", True) for layer in part.modules()}
    for name, layer in list(model.named_modules()):
        if layer in exempt:
            continue
        # A tied weight has other users, and DeepSpeed needs one parameter to be left.
        if type(layer) is not nn.Linear or uses[layer.weight] != 1 or len(uses) == len(widened) + 1:
            continue
        # Ranks trade an output row for every sample on the node, in place of one for every input.
        if layer.weight.numel() >= least_weights and (world_size() == 1 or 4 * stacked_rows <= layer.in_features):
            widened.append(WideLinear(name, layer, dtype))
            model.set_submodule(name, widened[-1])
    return widened
