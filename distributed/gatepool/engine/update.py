"""The update, for every kind of piece: penalty, per-tensor clipping, Adam, and the skip of non-finite steps."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from gatepool.config import TrainConfig
from gatepool.engine.checkpoint import Tensors
from gatepool.engine.piece import Piece
from gatepool.parallel import sum_over_ranks
from gatepool_kernels import AdamState, AdamStep, adam_update, square_norm

_MOMENTS = {"exp_avg": "mean", "exp_avg_sq": "square"}
_STEPS = "steps"


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Update:
    """All that changes between steps is a tensor on the device, so the host never waits and a graph can replay it."""

    def __init__(self, pieces: list[Piece], settings: TrainConfig, device: torch.device) -> None:
        self._pieces, self._clip = pieces, settings.clip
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
        self._rate_shares = [settings.pretrained_lr if ".pretrained." in piece.name else 1 for piece in pieces]
        self.own_weights = sum(piece.master.numel() for piece in pieces)
        self._replicas = torch.tensor([piece.replicas for piece in pieces], device=device)
        self._count = torch.zeros((), device=device)
        self.learning_rate = torch.zeros((), device=device)
        self.paused = torch.zeros((), dtype=torch.bool, device=device)
        """While true, every step is skipped."""
        self.skipped = torch.zeros(2, dtype=torch.int64, device=device)
        """Steps skipped in all, and in a row."""

    @torch.no_grad()
    def apply(self) -> None:
        gradients = [piece.take_gradient() for piece in self._pieces]
        squares = torch.stack(list(map(square_norm, self._states, gradients)))
        norms = sum_over_ranks(squares / self._replicas).sqrt()
        scales = self._clip / norms.clamp(min=self._clip) if self._clip else torch.ones_like(norms)

        skip = ~norms.isfinite().all() | self.paused
        self._count_skip(skip)
        self._count += ~skip
        steps = {share: AdamStep(self.learning_rate * share, self._count, skip) for share in set(self._rate_shares)}
        for state, gradient, scale, share in zip(self._states, gradients, scales, self._rate_shares, strict=True):
            adam_update(state, gradient, scale, steps[share])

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
