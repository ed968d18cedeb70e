"""A command on the nodes of a Ray cluster. Each rank is a process that an actor starts and watches."""

import logging
import os
import signal
import subprocess
import sys
from functools import partial
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from gatepool import GatepoolError
from gatepool_launch.launchers.job import Job
from gatepool_launch.launchers.processes import Process, first_failure, forwarding_signals, start
from gatepool_launch.rays.cluster import node_resources
from gatepool_launch.rays.ranks import Rank, RankGroup, room_for

log = logging.getLogger("gatepool.launch")

_PATIENCE_SECONDS = 5


class _Runner(Rank):
    _process: Process | None = None

    def run(self, job: Job, environment: dict[str, str]) -> tuple[int, bytes]:
        """The exit status, and the result that the command printed."""
        self._process = start(job.program(sys.executable), env=os.environ | environment, stdout=subprocess.PIPE)
        printed, _ = self._process.communicate()
        return self._process.returncode, printed

    def send_signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)


def launch_on_ray(job: Job, cpus: int | None, gpus: bool) -> int:
    gpus = gpus and any(node.get("GPU") for node in node_resources())
    shares = [int(node.get("CPU", 0) // node["GPU"]) for node in node_resources() if gpus and node.get("GPU")]
    needs = {"CPU": float(cpus or min(shares, default=1))} | ({"GPU": 1.0} if gpus else {})
    bundle = {name: amount * job.procs for name, amount in needs.items()}
    room_for(bundle, job.nodes, "the job", apart=True)

    group = placement_group([bundle] * job.nodes, strategy="STRICT_SPREAD")
    try:
        if not group.wait(_PATIENCE_SECONDS):
            log.info("waiting for other jobs to leave room")
        bundles = [node for node in range(job.nodes) for _ in range(job.procs)]
        ranks = RankGroup(_Runner, group, bundles, needs, max_concurrency=2)
        runs = [
            actor.run.remote(job, environment | job.environment)
            for actor, environment in zip(ranks.actors, ranks.environments(), strict=True)
        ]

        def forward(number: signal.Signals) -> None:
            for actor in ranks.actors:
                actor.send_signal.remote(int(number))

        with forwarding_signals(forward):
            status = first_failure({f"rank {rank}": partial(_poll, rank, run) for rank, run in enumerate(runs)})
        if not status:
            sys.stdout.buffer.write(ray.get(runs[0])[1])
        return status
    finally:
        remove_placement_group(group)


def _poll(rank: int, run: Any) -> int | None:
    try:
        return ray.get(run)[0] if ray.wait([run], timeout=0)[0] else None
    except ray.exceptions.RayActorError as error:
        raise GatepoolError(f"rank {rank} was lost with its node: the same command continues the run") from error
