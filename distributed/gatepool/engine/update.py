"""The update, for every kind of piece: penalty, per-tensor clipping, Adam, and the skip of non-finite steps."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gatepool.config import TrainConfig
from gatepool.engine.parts import matches, rate_share
from gatepool.engine.piece import Piece
from gatepool.engine.tensors import Tensors
from gatepool.parallel import sum_over_ranks
from gatepool_kernels import AdamState, AdamStep, adam_update, square_norm

_MOMENTS = {"exp_avg": "mean", "exp_avg_sq": "square"}
_STEPS = "steps"


class Update:
    """All that changes between steps is a tensor on the device, so the host never waits and a graph can replay it."""

    def __init__(self, pieces: list[Piece], settings: TrainConfig, device: torch.device) -> None:
        self._pieces, self._clip, self._betas = pieces, settings.clip, (settings.momentum, AdamStep.betas[1])
        self._states = [
            AdamState(
                piece.master,
                torch.zeros_like(piece.master),
                torch.zeros_like(piece.master),
                piece.working_copy,
                penalty=settings.penalty * matches(piece.name, settings.penalised),
                weight_decay=settings.weight_decay * piece.is_matrix,
            )
            for piece in pieces
        ]
        self._rate_shares = [rate_share(piece.name, settings) for piece in pieces]
        self._moved: dict[tuple[str, ...], list[int]] = {}
        self.own_weights = sum(piece.master.numel() for piece in pieces)
        self._replicas = torch.tensor([piece.replicas for piece in pieces], device=device)
        self._count = torch.zeros((), device=device)
        self.learning_rate = torch.zeros((), device=device)
        self.paused = torch.zeros((), dtype=torch.bool, device=device)
        """While true, every step is skipped."""
        self.skipped = torch.zeros(2, dtype=torch.int64, device=device)
        """Steps skipped in all, and in a row."""

    @torch.no_grad()
    def apply(self, moves: list[str], *, begins_step: bool = True) -> None:
        """Move the pieces that match, and drop the others' gradients."""
        every_gradient = [piece.take_gradient() for piece in self._pieces]
        if (key := tuple(moves)) not in self._moved:
            self._moved[key] = [number for number, piece in enumerate(self._pieces) if matches(piece.name, moves)]
        moved = self._moved[key]
        states, gradients = [self._states[n] for n in moved], [every_gradient[n] for n in moved]
        squares = torch.stack(list(map(square_norm, states, gradients)))
        replicas = (
            self._replicas if len(moved) == len(self._pieces) else torch.stack([self._replicas[n] for n in moved])
        )
        norms = sum_over_ranks(squares / replicas).sqrt()
        scales = self._clip / norms.clamp(min=self._clip) if self._clip else torch.ones_like(norms)

        skip = ~norms.isfinite().all() | self.paused
        self._count_skip(skip)
        if begins_step:
            self._count += ~skip
        count = self._count.clamp(min=1)
        steps = {
            share: AdamStep(self.learning_rate * share, count, skip, self._betas) for share in set(self._rate_shares)
        }
        for number, state, gradient, scale in zip(moved, states, gradients, scales, strict=True):
            adam_update(state, gradient, scale, steps[self._rate_shares[number]])

    def discard(self) -> None:
        """Skip a step that DeepSpeed has refused."""
        for piece in self._pieces:
            piece.take_gradient()
        self._count_skip(True)

    def moments(self) -> Iterator[tuple[str, Tensor]]:
        """Gathered one at a time, so that no rank need hold them all."""
        yield _STEPS, self._count
        for piece, state in zip(self._pieces, self._states, strict=True):
            for stored, moment in _MOMENTS.items():
                yield f"{piece.name}/{stored}", piece.whole(getattr(state, moment))

    def load_moments(self, moments: Tensors) -> None:
        self._count.copy_(moments[_STEPS])
        for piece, state in zip(self._pieces, self._states, strict=True):
            for stored, moment in _MOMENTS.items():
                getattr(state, moment).copy_(piece.part_of(moments[f"{piece.name}/{stored}"]))

    def _count_skip(self, skip: Tensor | bool) -> None:
        self.skipped += skip
        self.skipped[1:].mul_(skip)
