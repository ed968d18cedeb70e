"""How far a run has come: all that resuming needs beside the tensors."""

from pydantic import BaseModel


class Best(BaseModel):
    step: int
    metric: str
    metrics: dict[str, int | float]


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

    def next_stage(self) -> "Progress":
        return Progress(step=self.step, corrupt=self.corrupt, scores=self.scores, stage=self.stage + 1)
