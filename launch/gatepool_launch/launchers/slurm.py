"""A batch script with a task for each rank, which saves before the time limit and queues itself again."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from gatepool import GatepoolError
from gatepool_launch.launchers.job import Job, cores_each

_NOTICE_SECONDS = 300
_RESUMABLE = ("train", "tune", "pack", "extract")

_SCRIPT = """\
#!/bin/bash
{directives}

{preparation}export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export WORLD_SIZE={ranks} LOCAL_WORLD_SIZE={tasks}

{trap}{srun} \\
    sh -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec "$@"' sh \\
    {program} &
step=$!
wait $step
while kill -0 $step 2>/dev/null; do wait $step; done
wait $step
status=$?
{requeue}exit $status
"""
_TRAP = """\
# Shortly before the time limit, Slurm signals this script. The ranks then save and exit.
trap 'warned=1; scancel --signal=USR1 "$SLURM_JOB_ID"' USR1
"""
_REQUEUE = f"""
# A pre-empted job that exits within its grace time would count as failed.
scontrol show job "$SLURM_JOB_ID" | grep -q 'PreemptTime=[0-9]' && warned=1
if [ $status -eq {128 + signal.SIGUSR1} ] || {{ [ -n "$warned" ] && [ $status -ne 0 ]; }}; then
    scontrol requeue "$SLURM_JOB_ID"
fi
"""


@dataclass(frozen=True)
class Request:
    name: str = "gatepool"
    account: str | None = None
    partition: str | None = None
    time: str | None = None
    cpus: int | None = None
    """For each process."""
    gpus: bool = True
    container: str | None = None
    mounts: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    sbatch: list[str] = field(default_factory=list)


def batch_script(job: Job, request: Request) -> str:
    # A search takes each node whole, and divides it among its trials through Ray.
    searches = job.command[0] == "tune"
    resumes = job.command[0] in _RESUMABLE or (job.command[0] == "predict" and job.writes_out)
    tasks = 1 if searches else job.procs
    cpus = cores_each(request.cpus, request.gpus)
    cpus_option = f"--cpus-per-task={cpus * job.procs // tasks}"
    notice = min(_NOTICE_SECONDS, _seconds(request.time) // 4) if request.time else _NOTICE_SECONDS
    named = {"job-name": request.name, "account": request.account, "partition": request.partition, "time": request.time}
    for option, value in named.items():
        if value is not None and not re.fullmatch(r"[\w.,:@+-]+", value):
            raise GatepoolError(f"{value!r} cannot be Slurm's {option}: use letters, digits and . , : @ + - _")
    for option in request.sbatch:
        if not re.fullmatch(r"--?\w[^\r\n]*", option):
            raise GatepoolError(f"--sbatch={option!r}: give one of sbatch's options, as in --sbatch=--mem=0")
    directives = [
        *(f"--{option}={value}" for option, value in named.items() if value is not None),
        f"--nodes={job.nodes}",
        f"--ntasks-per-node={tasks}",
        cpus_option,
        *([f"--gres=gpu:{job.procs}"] if request.gpus else []),
        *([f"--signal=B:USR1@{notice}"] if resumes else []),
        "--requeue",
        "--output=%x-%j.log",
        "--open-mode=append",
        *request.sbatch,
    ]
    preparation = [
        f"export OMP_NUM_THREADS={cpus}",
        *request.setup,
        *(f"export {name}={shlex.quote(value)}" for name, value in job.environment.items()),
        *(["export RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')"] if searches else []),
    ]
    srun, wrapper = _container_words(request)
    return _SCRIPT.format(
        directives="\n".join(f"#SBATCH {directive}" for directive in directives),
        preparation="".join(f"{line}\n" for line in preparation),
        ranks=job.nodes * tasks,
        tasks=tasks,
        srun=shlex.join(["srun", "--kill-on-bad-exit=1", "--cpu-bind=none", cpus_option, *srun]),
        program=shlex.join([*wrapper, *job.program("python" if request.container else sys.executable)]),
        trap=_TRAP if resumes else "",
        requeue=_REQUEUE if resumes else "",
    )


def offers_gpus(partition: str | None) -> bool:
    lines = _call(["sinfo", "--noheader", "--format=%P %G", *([f"--partition={partition}"] if partition else [])])
    # A star marks the default partition.
    return any("gpu" in line.partition(" " if partition else "* ")[2] for line in lines.splitlines())


def submit(script: str, name: str) -> dict[str, str]:
    job = _call(["sbatch", "--parsable"], script).partition(";")[0].strip()
    path = Path(f"{name}-{job}.sbatch")
    path.touch(0o600)  # The values of --env may be secrets.
    path.write_text(script)
    return {"job": job, "script": str(path), "log": f"{name}-{job}.log"}


def _container_words(request: Request) -> tuple[list[str], list[str]]:
    """For srun with Pyxis, or before the program with Apptainer. Either sees the current folder."""
    if request.container is None:
        if request.mounts:
            raise GatepoolError("--mount is for a --container")
        return [], []
    here = str(Path.cwd())
    mounts = ",".join([f"{here}:{here}", *request.mounts])
    if request.container.endswith(".sif"):
        return [], ["apptainer", "exec", *(["--nv"] if request.gpus else []), f"--bind={mounts}", request.container]
    return [f"--container-image={request.container}", f"--container-mounts={mounts}", f"--container-workdir={here}"], []


def _seconds(limit: str) -> int:
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", limit):
        raise GatepoolError(f"--time {limit}: write MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS")
    days, _, clock = limit.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return 86_400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _call(program: list[str], given: str = "") -> str:
    if not shutil.which(program[0]):
        raise GatepoolError(f"{program[0]} is not on the PATH: run this on a login node, or add --dry-run")
    done = subprocess.run(program, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GatepoolError(done.stderr.strip())
    return done.stdout
