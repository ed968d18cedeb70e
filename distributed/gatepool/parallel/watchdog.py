"""Ends a job in which no rank makes progress, and names the rank that the others wait for."""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from gatepool.errors import some
from gatepool.parallel.world import rank, world_size

log = logging.getLogger(__name__)

# Polls are counted, and not seconds, so that a job survives being suspended.
_POLLS = 30
_ANSWER_POLLS = 5


@dataclass
class _Pulse:
    beats: int = 0
    activity: str = "starting"


_pulse, _watches = _Pulse(), count()


def beat(activity: str) -> None:
    """Note that this rank has got somewhere, and what it does next."""
    _pulse.beats += 1
    _pulse.activity = activity


@contextmanager
def watching(seconds: float | None) -> Iterator[None]:
    """Every rank must enter this together."""
    done = threading.Event()
    if seconds:
        watchdog = _Watchdog(seconds, done)
        threading.Thread(target=watchdog.run, name="gatepool-watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


class _Watchdog:
    def __init__(self, seconds: float, done: threading.Event) -> None:
        import torch.distributed as dist

        self._dist: Any = dist
        self._seconds, self._interval, self._done = seconds, seconds / _POLLS, done
        self._rank, self._ranks = rank(), world_size()
        # Its own connection, since a collective that waits on the store holds the shared one.
        shared = self._dist.distributed_c10d._get_default_store() if self._ranks > 1 else self._dist.HashStore()
        self._store = self._dist.PrefixStore(f"watchdog-{next(_watches)}", shared.clone())

    def run(self) -> None:
        told, total, quiet = _pulse.beats, 0, 0
        while not self._done.wait(self._interval):
            silence = threading.Timer(self._seconds, self._abort, ["rank 0's host does not answer"])
            silence.daemon = True
            silence.start()
            try:
                beats, before = _pulse.beats, total
                total, told = self._store.add("beats", beats - told), beats
                quiet = quiet + 1 if total == before else 0
                if quiet >= _POLLS or self._store.check(["roll-call"]):
                    self._abort(self._roll_call())
            except self._dist.DistError:  # The store ends with its host, which may simply have finished first.
                if not self._done.wait(self._seconds):
                    self._abort("rank 0's host has gone")
            finally:
                silence.cancel()

    def _roll_call(self) -> str:
        """The culprit gives no answer, or else has entered the fewest collectives."""
        world = self._dist.group.WORLD
        entered = world._get_sequence_number_for_group() if world and self._ranks > 1 else 0
        self._store.set("roll-call", "")
        self._store.set(str(self._rank), json.dumps([entered, f"on {socket.gethostname()} is {_pulse.activity}"]))
        time.sleep(_ANSWER_POLLS * min(self._interval, 1) + self._interval)
        ranks = range(self._ranks)
        answers = {each: json.loads(self._store.get(str(each))) for each in ranks if self._store.check([str(each)])}
        if silent := [each for each in ranks if each not in answers]:
            return some(f"rank {each} does not answer" for each in silent)
        fewest = min(entered for entered, _ in answers.values())
        return some(f"rank {each} {state}" for each, (entered, state) in answers.items() if entered == fewest)

    def _abort(self, cause: str) -> None:
        if self._done.is_set():
            return
        log.error("stalled for %g seconds (stall_seconds): %s", self._seconds, cause)
        os._exit(1)  # The main thread is stuck where no exception reaches it.
