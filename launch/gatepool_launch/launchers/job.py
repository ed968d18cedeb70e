import sys
from dataclasses import dataclass, field

DEFAULT_PORT = 29400
_CORES_FOR_A_GPU = 8


def cores_each(asked: int | None, gpus: bool) -> int:
    return asked or (_CORES_FOR_A_GPU if gpus else 1)


@dataclass(frozen=True)
class Job:
    command: list[str]
    """A gatepool command, as typed."""
    nodes: int = 1
    procs: int = 1
    """On each node."""
    environment: dict[str, str] = field(default_factory=dict)
    restarts: int = 0

    @property
    def ranks(self) -> int:
        return self.nodes * self.procs

    @property
    def writes_out(self) -> bool:
        return any(word.partition("=")[0] == "--out" for word in self.command)

    def program(self, python: str = sys.executable) -> list[str]:
        """What each rank runs."""
        return [python, "-m", "gatepool_launch", *self.command]

    def node_program(self, master: str, python: str = sys.executable) -> list[str]:
        """What each host runs, to meet the others at `master`. One host cannot tell how many ranks the others have."""
        options = {"--nodes": self.nodes, "--procs": self.procs, "--master": master, "--restarts": self.restarts}
        words = [word for option in options.items() for word in map(str, option)]
        return [python, "-m", "gatepool_launch", "launch", "local", *words, "--unchecked", "--", *self.command]
