"""Goes through the weight in blocks that stay in cache, so that each is read from memory once."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gatepool_kernels.adam.state import AdamState, AdamStep, Factors

CPU_BLOCK_ELEMENTS = 2**18
# On a GPU, small blocks would cost more in launches than they save.
GPU_BLOCK_ELEMENTS = 2**24


def adam_update(state: AdamState, gradient: Tensor | Factors, scale: Tensor, step: AdamStep) -> None:
    weight, mean, square = state.weight.view(-1), state.mean.view(-1), state.square.view(-1)
    skip = step.skip.float()
    for span, block in _penalised_blocks(state, gradient):
        torch._fused_adamw_(
            [weight[span]],
            [block.mul_(scale)],
            [mean[span]],
            [square[span]],
            [],
            [step.count],
            lr=step.learning_rate,
            beta1=step.betas[0],
            beta2=step.betas[1],
            weight_decay=state.weight_decay,
            eps=step.eps,
            amsgrad=False,
            maximize=False,
            found_inf=skip,
        )
        if state.copy is not None:
            copy = state.copy.view(-1)[span]
            torch.where(step.skip, copy, weight[span].to(copy.dtype), out=copy)


def square_norm(state: AdamState, gradient: Tensor | Factors) -> Tensor:
    sums = [block.square_().sum() for _, block in _penalised_blocks(state, gradient)]
    return torch.stack(sums).sum() if sums else state.weight.new_zeros(())


def _penalised_blocks(state: AdamState, gradient: Tensor | Factors) -> Iterator[tuple[slice, Tensor]]:
    """Spans of the flat weight, each with its `gradient + penalty * weight` in a buffer that is then reused."""
    weight = state.weight.view(-1)
    if not len(weight):
        return
    size = CPU_BLOCK_ELEMENTS if weight.is_cpu else GPU_BLOCK_ELEMENTS
    if isinstance(gradient, Factors):
        width = state.weight.shape[1]
        size = max(size // width, 1) * width
        gradient = Factors(gradient.inputs, gradient.output_gradients.float())
    else:
        gradient = gradient.reshape(-1)

    buffer = torch.empty_like(weight[:size])
    for start in range(0, len(weight), size):
        span, block = slice(start, start + size), buffer[: len(weight) - start]
        if isinstance(gradient, Factors):
            inputs = gradient.inputs[:, span.start // width : span.stop // width]
            torch.mm(inputs.float().T, gradient.output_gradients, out=block.view(-1, width))
        else:
            block.copy_(gradient[span])
        yield span, block.add_(weight[span], alpha=state.penalty) if state.penalty else block
