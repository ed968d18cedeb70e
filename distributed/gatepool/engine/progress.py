"""How far a run has come: all that resuming needs beside the tensors."""

from pydantic import BaseModel


class Best(BaseModel):
    step: int
    metric: str
    metrics: dict[str, int | float]
    thresholds: list[float] = []
    """By class, fitted on that validation."""


class Progress(BaseModel):
    step: int = 0
    corrupt: int = 0
    """Reads that met a corrupt sample."""
    scores: list[float] = []
    """The chosen metric at each validation. These three count over all stages, and the rest within one."""
    stage: int = 0
    stage_step: int = 0
    positions: dict[str, int] = {"data": 0}
    """Samples taken from each stream."""
    best: Best | None = None
    stale: int = 0
    """Validations since the metric last rose."""
    owes_validation: bool = False
    """Whether a signal cut this step's validation short."""

    @property
    def thresholds(self) -> list[float]:
        """Those that belong to this step's weights."""
        return self.best.thresholds if self.best and self.best.step == self.step else []

    def next_stage(self) -> "Progress":
        return Progress(step=self.step, corrupt=self.corrupt, scores=self.scores, stage=self.stage + 1)
