"""A run's curves in Weights & Biases, if `wandb` names a project."""

from gatepool.engine.run import Run
from gatepool.errors import GatepoolError
from gatepool.files import digest
from gatepool.storage import locate


class Tracker:
    def __init__(self, run: Run) -> None:
        try:
            import wandb
        except ImportError:
            raise GatepoolError("wandb= needs that library: pip install wandb") from None
        config, out = run.config, locate(run.config.out).absolute()
        entity, _, project = (config.wandb or "").rpartition("/")
        try:
            self._remote = wandb.init(
                entity or None,
                project,
                # A resumed run goes on with the same page.
                id=digest([str(out), run.data_fingerprint]),
                resume="allow",
                name=out.name,
                config=config.without_places().model_dump(
                    exclude={"data": True, "out": True, "tune": True, "model": {"encoders"}}
                ),
                allow_val_change=True,
                # By default it also uploads the command line, the log and facts about the machine.
                settings=wandb.Settings(
                    console="off", disable_git=True, x_disable_meta=True, x_save_requirements=False
                ),
            )
        except wandb.Error as error:
            raise GatepoolError(f"Weights & Biases: {error}") from error
        # Its own step may not go back, as ours does to the checkpoint after a kill.
        self._remote.define_metric("*", step_metric="step")

    def record(self, step: int, values: dict[str, float]) -> None:
        self._remote.log({"step": step, **values})

    def close(self) -> None:
        self._remote.finish()
