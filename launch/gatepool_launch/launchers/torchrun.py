"""This host's part of a job on several. torchrun gathers the hosts, and restarts the ranks after a failure."""

import logging
import os

import tenacity

from gatepool import GatepoolError
from gatepool.network import Route, route_to
from gatepool.signals import STOP_SIGNALS
from gatepool_launch.launchers.job import DEFAULT_PORT, Job
from gatepool_launch.launchers.local import thread_limit
from gatepool_launch.launchers.processes import shell_status

SAVE_SECONDS = 300
"""From a signal to the kill."""
MASTER_LOST = os.EX_TEMPFAIL
_ARRIVAL_SECONDS = 900
_NAME_SECONDS = 120  # In Kubernetes, the first pod's name appears only once that pod runs.

log = logging.getLogger("gatepool.launch")


def torchrun_arguments(job: Job, master: str, route: Route | None = None) -> list[str]:
    """Without `route`, torchrun goes by host names to find this host's part."""
    host, port = _host_and_port(master)
    settings = f"join_timeout={_ARRIVAL_SECONDS},read_timeout={_ARRIVAL_SECONDS}"
    signals = ["SIGINT", "SIGHUP", "SIGQUIT", *(each.name for each in STOP_SIGNALS)]
    return [
        f"--nnodes={job.nodes}",
        f"--nproc-per-node={job.procs}",
        f"--max-restarts={job.restarts}",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={host}:{port}",
        f"--rdzv-conf={settings}" + (f",is_host={int(route.is_local)}" if route else ""),
        *([f"--local-addr={host if route.interface == 'lo' else route.address}"] if route else []),
        f"--signals-to-handle={','.join(signals)}",
        "--no-python",
        *job.program(),
    ]


def launch_node(job: Job, master: str) -> int:
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousConnectionError, RendezvousError
    from torch.distributed.run import parse_args, run

    find = tenacity.Retrying(
        stop=tenacity.stop_after_delay(_NAME_SECONDS),
        wait=tenacity.wait_exponential(max=15),
        before_sleep=lambda state: log.warning("%s; trying again", state.outcome and state.outcome.exception()),
        reraise=True,
    )
    route = find(_route, _host_and_port(master)[0])
    os.environ.update(thread_limit(job.procs) | job.environment)
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(SAVE_SECONDS))
    # In a store that outlasts a restart, gloo finds the addresses of the ranks that have died.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    try:
        run(parse_args(torchrun_arguments(job, master, route)))
    except ChildFailedError as error:
        return shell_status(error.get_first_failure()[1].exitcode)
    except SignalException as error:
        return shell_status(-error.sigval)
    except RendezvousConnectionError:
        log.error("%s cannot be reached: run the same command on every host to continue", master)
        return MASTER_LOST
    except RendezvousError as error:
        raise GatepoolError(f"the hosts did not all meet at {master}: {str(error) or 'timed out'}") from error
    return 0


def _route(host: str) -> Route:
    route = route_to(host)
    if os.environ.get("JOB_COMPLETION_INDEX") == "0" and "KUBERNETES_SERVICE_HOST" in os.environ and not route.is_local:
        raise GatepoolError(f"{host} still stands for the pod that this one replaces")
    return route


def _host_and_port(master: str) -> tuple[str, str]:
    host, _, port = master.partition(":")
    if not host or (port and not (port.isdecimal() and 0 < int(port) < 2**16)):
        raise GatepoolError(f"--master {master}: write HOST or HOST:PORT")
    return host, port or str(DEFAULT_PORT)
