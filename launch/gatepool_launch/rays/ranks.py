"""Ray actors as the ranks of one process group."""

import socket
import uuid
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from gatepool import GatepoolError
from gatepool.errors import some
from gatepool.network import STORE_VARIABLE
from gatepool_launch.rays.cluster import enter, node_resources, surroundings
from gatepool_launch.start_up import collect_rarely

Resources = dict[str, float]


class _Place(NamedTuple):
    node: str
    gpus: list[str]


class Rank:
    """The base of an actor that serves as a rank."""

    def __init__(self, folder: str, path: list[str]) -> None:
        collect_rarely()
        enter(folder, path)
        self._scratch = TemporaryDirectory(prefix="gatepool-")

    def place(self) -> _Place:
        return _Place(ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids())))

    def meeting_point(self, one_node: bool) -> dict[str, str]:
        """A new one at each call."""
        if one_node:
            return {STORE_VARIABLE: str(Path(self._scratch.name, uuid.uuid4().hex))}
        with socket.create_server((address := ray.util.get_node_ip_address(), 0)) as free:
            return {"MASTER_ADDR": address, "MASTER_PORT": str(free.getsockname()[1])}


def room_for(needs: Resources, count: int, what: str, *, apart: bool = False) -> int:
    """How many such bundles the cluster holds. Fewer than `count` is refused, since Ray would wait for ever."""
    nodes = node_resources()
    room = [min(_times(node.get(name, 0), amount, name) for name, amount in needs.items() if amount) for node in nodes]
    if sum(min(each, 1) if apart else each for each in room) < count:
        sizes = [describe({name: node.get(name, 0) for name in needs}) for node in nodes]
        raise GatepoolError(f"{what} needs {count} x ({describe(needs)}), but the nodes have {some(sizes, 4)}")
    return sum(room)


def _times(held: float, needed: float, resource: str) -> int:
    if resource == "GPU" and needed < 1:  # A share cannot span two.
        return int(held) * int(1 / needed + 1e-6)
    return int(held / needed + 1e-6)


def describe(resources: Resources) -> str:
    return " + ".join(f"{amount:g} {name}" for name, amount in resources.items())


class RankGroup:
    def __init__(
        self, kind: type[Rank], group: PlacementGroup, bundles: Sequence[int], needs: Resources, **options: Any
    ) -> None:
        """An actor in each of these bundles. A node's ranks are consecutive."""
        remote: Any = ray.remote(kind)
        actors = [
            remote.options(
                num_cpus=needs["CPU"],
                num_gpus=needs.get("GPU", 0),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, bundle),
                **options,
            ).remote(*surroundings())
            for bundle in bundles
        ]
        places = ray.get([actor.place.remote() for actor in actors])
        order = sorted(range(len(actors)), key=lambda number: places[number])
        self.actors, self._places = [actors[n] for n in order], [places[n] for n in order]
        self._cores = max(1, int(needs["CPU"]))

    def environments(self) -> list[dict[str, str]]:
        """What each rank needs to join a new process group."""
        nodes = [place.node for place in self._places]
        shared = ray.get(self.actors[0].meeting_point.remote(len(set(nodes)) == 1))
        return [
            shared
            | {
                "RANK": str(rank),
                "WORLD_SIZE": str(len(nodes)),
                "LOCAL_RANK": str(rank - nodes.index(node)),
                "LOCAL_WORLD_SIZE": str(nodes.count(node)),
                "OMP_NUM_THREADS": str(self._cores),
                "LOKY_MAX_CPU_COUNT": str(self._cores * nodes.count(node)),  # What readers and decoders divide.
                # NCCL uses the links between a node's GPUs only if each rank sees them all.
                "CUDA_VISIBLE_DEVICES": ",".join(gpu for at, gpus in self._places if at == node for gpu in gpus),
            }
            for rank, node in enumerate(nodes)
        ]

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
