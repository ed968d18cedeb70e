"""The update, for every ZeRO stage: penalty, per-tensor clipping, Adam, and the skip of non-finite steps."""

from fnmatch import fnmatchcase

import torch
from torch import Tensor

from gatepool.config import TrainConfig
from gatepool.engine.checkpoint import Tensors
from gatepool.engine.zero import Engine
from gatepool.parallel import sum_over_ranks

_MOMENTS = ("exp_avg", "exp_avg_sq")
_STEPS = "steps"


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Update:
    """Works on this rank's pieces of the parameters, and never waits for the device."""

    def __init__(self, engine: Engine, settings: TrainConfig, device: torch.device) -> None:
        self._engine, self._settings = engine, settings
        self.learning_rate = torch.zeros((), device=device)
        self.skipped = torch.zeros(2, dtype=torch.int64, device=device)
        """Steps skipped in all, and in a row."""

        self._weights = [piece.weight for piece in engine.pieces]
        self._penalised = [n for n, piece in enumerate(engine.pieces) if matches(piece.name, settings.penalised)]
        groups = [
            {"params": [weight], "weight_decay": settings.weight_decay if len(piece.shape) > 1 else 0}
            for piece, weight in zip(engine.pieces, self._weights, strict=True)
        ]
        self._adam = torch.optim.AdamW(groups, self.learning_rate, fused=True, capturable=device.type == "cuda")
        for weight in self._weights:
            moments = {moment: torch.zeros_like(weight) for moment in _MOMENTS}
            self._adam.state[weight] = {"step": torch.zeros((), device=device), **moments}

    @torch.no_grad()
    def apply(self) -> None:
        settings, gradients = self._settings, [piece.gradient for piece in self._engine.pieces]
        if settings.penalty:
            for number in self._penalised:
                gradients[number].add_(self._weights[number], alpha=settings.penalty)
        squares = torch.stack(torch._foreach_norm(gradients)).square()
        norms = (sum_over_ranks(squares) if self._engine.partitioned else squares).sqrt()
        if settings.clip:
            torch._foreach_mul_(gradients, list(settings.clip / norms.clamp(min=settings.clip)))

        broken = ~norms.isfinite().all()
        self.count_skip(broken)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        self._adam.found_inf = broken.float()  # type: ignore[attr-defined]
        self._adam.step()
        self._adam.zero_grad()

    def count_skip(self, skipped: Tensor | bool) -> None:
        self.skipped += skipped
        self.skipped[1] *= skipped

    def moments(self) -> Tensors:
        states = [self._adam.state[weight] for weight in self._weights]
        return {_STEPS: states[0]["step"]} | {
            f"{piece.name}/{moment}": self._engine.whole(piece, state[moment])
            for piece, state in zip(self._engine.pieces, states, strict=True)
            for moment in _MOMENTS
        }

    def load_moments(self, moments: Tensors) -> None:
        for piece, weight in zip(self._engine.pieces, self._weights, strict=True):
            state = self._adam.state[weight]
            state["step"].copy_(moments[_STEPS])
            for moment in _MOMENTS:
                state[moment].copy_(piece.part_of(moments[f"{piece.name}/{moment}"]))
