"""What each rank of a trial takes, and how many trials the cluster holds."""

from typing import NamedTuple

from gatepool.config.tree import TuneConfig
from gatepool_launch.rays.cluster import node_resources
from gatepool_launch.rays.ranks import Resources, room_for

_TRIALS_ON_A_CPU_NODE = 4
"""More at once would cost memory, and leave the scheduler and the searcher less to go by."""


class Allotment(NamedTuple):
    each_rank: Resources
    ranks: int
    at_once: int


def allot(tune: TuneConfig) -> Allotment:
    nodes, ranks = node_resources(), tune.trial_ranks
    with_gpus = [node for node in nodes if node.get("GPU")]
    gpus = float(bool(with_gpus)) if tune.gpus is None else tune.gpus / ranks
    if gpus and with_gpus:
        cpus = min(node.get("CPU", 0) * gpus / node["GPU"] for node in with_gpus)
    else:
        cpus = max(1, max(node.get("CPU", 0) for node in nodes) // (_TRIALS_ON_A_CPU_NODE * ranks))
    each_rank = {"CPU": tune.cpus or int(cpus) or int(cpus * 100) / 100} | ({"GPU": gpus} if gpus else {})
    room = room_for(each_rank, ranks, "a trial")
    return Allotment(each_rank, ranks, tune.concurrent or room // ranks)
