"""The options of each launcher, and the checks that come before anything is started."""

import argparse
import re
import shlex
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from gatepool import GatepoolError
from gatepool.config import Config, load_config, parse_overrides
from gatepool_launch import display
from gatepool_launch.launchers import hostfile, kubernetes, local, slurm, torchrun
from gatepool_launch.launchers.job import Job
from gatepool_launch.options import Options, Result, add_command, positive, search_config, whole

_LAUNCHABLE = ("train", "eval", "predict", "bench", "pack", "extract", "doctor")
_TRAIN = "-- train gated-netvlad data=data out=run"

Request = TypeVar("Request", slurm.Request, kubernetes.Request)


def add_launchers(parser: argparse.ArgumentParser, parse: Callable[[list[str]], Options]) -> None:
    places = parser.add_subparsers(required=True, metavar="PLACE", dest="place")

    def launcher(name: str, summary: str, example: str, run: Callable[[Options], Result]) -> Callable[..., Any]:
        sub = add_command(places, name, summary, f"{example} {_TRAIN}", run, display.launched)
        sub.set_defaults(parse=parse, launches=True)
        add = sub.add_argument
        add("--nodes", type=positive, default=1, metavar="N", help="default: 1")
        add(
            "--procs", type=positive, metavar="N", help=f"on each node (default: {'one a GPU' if run is _local else 1})"
        )
        add("--env", action="append", type=_variable, default=[], metavar="NAME=VALUE", help="may be repeated")
        add("--dry-run", action="store_true", help="print what would run")
        add("command", nargs="+", metavar="COMMAND", help="a gatepool command, after --")
        if run is not _local:
            add("--cpus", type=positive, metavar="N", help="cores for each process")
            add("--no-gpus", dest="gpus", action="store_false", help="do not ask for a GPU for each process")
        if run in (_local, _kubernetes):
            add("--restarts", type=whole, default=3, metavar="N", help="after a failure on many hosts (default: 3)")
        if run in (_slurm, _kubernetes):
            add("--name", default="gatepool", help="the job's name")
        return add

    add = launcher("local", "on this machine, or on hosts that you name", "--procs 2", _local)
    add("--master", metavar="HOST[:PORT]", help="the first host; run the same command on every host")
    add("--unchecked", action="store_true", help="for hosts of unequal size: leave the batch size to the ranks")
    add("--hostfile", type=Path, metavar="FILE", help="lines such as 'node-1 slots=8', started through ssh")

    add = launcher("slurm", "as a Slurm job that requeues itself", "--nodes 4 --procs 8 --time 12:00:00", _slurm)
    add("--account")
    add("--partition")
    add("--time", metavar="LIMIT", help="of one stay in the queue, as sbatch takes it")
    add("--container", metavar="IMAGE", help="run in it: with Apptainer if it ends in .sif, else with Pyxis")
    add("--mount", dest="mounts", action="append", default=[], metavar="FROM:TO", help="for the container")
    add("--setup", action="append", default=[], metavar="LINE", help="shell to run first, such as 'module load cuda'")
    add("--sbatch", action="append", default=[], metavar="OPTION", help="any other, as in --sbatch=--mem=0")
    add("--unchecked", action="store_true", help="for data or model classes that only the job can see")

    example = "--nodes 4 --procs 8 --image REGISTRY/gatepool --volume my-claim"
    add = launcher("kubernetes", "write a Job's manifest and a Dockerfile", example, _kubernetes)
    add("--image", default="gatepool")
    add("--namespace")
    add("--memory", metavar="SIZE", help="for each pod, as in 200Gi")
    add("--volume", dest="volumes", action="append", default=[], metavar="CLAIM[:PATH]", help="default path: /work")
    add("--secret", dest="secrets", action="append", default=[], metavar="NAME", help="its keys become variables")

    add = launcher("ray", "on a Ray cluster that is running", "--address HEAD:6379 --nodes 4 --procs 8", _ray)
    add("--address", default="auto", metavar="HOST:PORT", help="default: the cluster that this node is in")


def _variable(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return match[1], match[2]


def _job(options: Options, procs: int, ranks: int | None = None) -> tuple[Job, Options, Config | None]:
    """The job, its command's options, and the config if it trains."""
    allowed = (*_LAUNCHABLE, "tune") if options.place == "slurm" else _LAUNCHABLE
    words = options.command[options.command[0] == "gatepool" :]
    if not words or words[0] not in allowed:
        raise GatepoolError(f"launch {options.place} runs {', '.join(allowed[:-1])} or {allowed[-1]}")
    inner = options.parse(words)
    if options.json and not inner.json:
        words.insert(1, "--json")
    options.json |= inner.json
    job = Job(words, options.nodes, procs, dict(options.env), getattr(options, "restarts", 0))
    if words[0] == "tune":
        return job, inner, search_config(inner)
    if words[0] != "train":
        return job, inner, None
    config = load_config(inner.recipe, parse_overrides(inner.settings))
    for settings in config.stage_settings() if options.place != "local" or not options.unchecked else ():
        settings.rank_batch(ranks or job.ranks)
    return job, inner, config


def _request(kind: type[Request], options: Options) -> Request:
    return kind(**{field.name: getattr(options, field.name) for field in fields(kind)})


def _local(options: Options) -> Result:
    if options.hostfile:
        return _hosts(options)
    job, *_ = _job(options, options.procs or local.gpu_count())
    if job.nodes > 1 and not options.master:
        raise GatepoolError("several nodes need --master HOST on each of them, or a --hostfile")
    if options.dry_run:
        variables = [f"{name}={value}" for name, value in job.environment.items()]
        if job.nodes > 1:
            return {
                "would_run": shlex.join([*variables, "torchrun", *torchrun.torchrun_arguments(job, options.master)])
            }
        places = ([f"RANK={rank}", f"LOCAL_RANK={rank}", f"WORLD_SIZE={job.procs}"] for rank in range(job.procs))
        return {"would_run": "\n".join(shlex.join(["env", *own, *variables, *job.program()]) for own in places)}
    if job.nodes > 1:
        raise SystemExit(torchrun.launch_node(job, options.master))
    raise SystemExit(local.launch_local(job.program(), job.procs, job.environment))


def _hosts(options: Options) -> Result:
    hosts = {host: options.procs or slots for host, slots in hostfile.read_hostfile(options.hostfile).items()}
    if options.nodes not in (1, len(hosts)):
        raise GatepoolError(f"{options.hostfile} lists {len(hosts)} hosts, so leave out --nodes")
    job, *_ = _job(options, 1, sum(hosts.values()))
    scripts = hostfile.host_scripts(job, hosts, options.master)
    if options.dry_run:
        shown = (f"{shlex.join(hostfile.shell_on(host))} <<'END'\n{script}END" for host, script in scripts.items())
        return {"would_run": "\n".join(shown)}
    raise SystemExit(hostfile.launch_hosts(scripts))


def _slurm(options: Options) -> Result:
    job, _, config = _job(options, options.procs or 1)
    options.gpus = options.gpus and (options.dry_run or slurm.offers_gpus(options.partition))
    script = slurm.batch_script(job, _request(slurm.Request, options))
    if options.dry_run:
        return {"would_run": script}
    if config and not options.unchecked:
        _check_fully(job, config, options.gpus)
    return slurm.submit(script, options.name)


def _check_fully(job: Job, config: Config, gpus: bool) -> None:
    """With the data and the model too, since a job may wait for hours before it could say what is wrong."""
    from gatepool.engine.preflight import check_job
    from gatepool_launch.tuning.search import plan_search

    if job.command[0] == "train":
        check_job(config, job.ranks)
    elif config.tune.trial_ranks > job.ranks or (config.tune.gpus and not gpus):
        raise GatepoolError(f"a trial cannot fit {job.nodes} nodes of {job.procs} {'GPUs' if gpus else 'processes'}")
    else:
        plan_search(config)


def _kubernetes(options: Options) -> Result:
    job, inner, config = _job(options, options.procs or 1)
    request = _request(kubernetes.Request, options)
    text = kubernetes.manifest(job, request, config.out if config else getattr(inner, "out", None))
    return {"would_run": text} if options.dry_run else kubernetes.write_files(text, request)


def _ray(options: Options) -> Result:
    job, *_ = _job(options, options.procs or 1)
    if options.dry_run:
        where = f"# {job.nodes} nodes x {job.procs} processes on the Ray cluster at {options.address!r}"
        return {"would_run": f"{where}\n{shlex.join(job.program('python'))}"}
    from gatepool_launch.rays.cluster import ray_cluster

    with ray_cluster(options.address, worker_logs=True):
        from gatepool_launch.launchers.ray_job import launch_on_ray

        raise SystemExit(launch_on_ray(job, options.cpus, options.gpus))
