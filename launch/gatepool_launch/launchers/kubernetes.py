"""An indexed Job with a pod for each node, and a headless Service through which the pods find the first."""

import io
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from gatepool import GatepoolError
from gatepool.files import read_text, write_text
from gatepool.signals import STOP_SIGNALS
from gatepool_launch.launchers.job import DEFAULT_PORT, Job, cores_each
from gatepool_launch.launchers.torchrun import MASTER_LOST, SAVE_SECONDS

DOCKERFILE = Path(__file__).with_name("Dockerfile")
WORK = PurePosixPath("/work")
DEFAULT_CLAIM = "gatepool"
_BLAMELESS = sorted([MASTER_LOST, *(128 + number for number in STOP_SIGNALS)])


@dataclass(frozen=True)
class Request:
    name: str = "gatepool"
    image: str = "gatepool"
    namespace: str | None = None
    cpus: int | None = None
    """For each process."""
    memory: str | None = None
    """For each pod."""
    gpus: bool = True
    volumes: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)


def manifest(job: Job, request: Request, out: str | None) -> str:
    """`out` is what the command writes, and must outlast the pods."""
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?", request.name):
        raise GatepoolError(f"--name {request.name}: use up to 50 lower-case letters, digits and '-'")
    metadata = {"name": request.name} | ({"namespace": request.namespace} if request.namespace else {})
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"job-name": request.name},
        "ports": [{"name": "rendezvous", "port": DEFAULT_PORT}],
    }
    indexed = {
        "completionMode": "Indexed",
        "completions": job.nodes,
        "parallelism": job.nodes,
        "backoffLimit": job.nodes * job.restarts,
        # A replacement would find the run locked while the old pod saves.
        "podReplacementPolicy": "Failed",
        # The evicted pod is marked as such. The others exit after saving, or for want of the first.
        "podFailurePolicy": {
            "rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                {"action": "Ignore", "onExitCodes": {"operator": "In", "values": _BLAMELESS}},
            ]
        },
        "template": {"spec": _pod(job, request, out)},
    }
    documents = [
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": indexed},
    ]
    # Every string is quoted, because to Kubernetes a bare `yes` or `1e3` is none.
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**16
    yaml.dump_all([_quoted(document) for document in documents], text)
    return text.getvalue()


def write_files(text: str, request: Request) -> dict[str, str]:
    folder = Path(f"{request.name}-kubernetes")
    write_text(folder / "job.yaml", text)
    if not (dockerfile := folder / "Dockerfile").exists():  # The user may have added to it.
        write_text(dockerfile, read_text(DOCKERFILE))
    return {
        "manifest": str(folder / "job.yaml"),
        "build": shlex.join(["docker", "build", "--push", "-t", request.image, "-f", str(dockerfile), "CHECKOUT"]),
        "start": shlex.join(["kubectl", "apply", "-f", str(folder / "job.yaml")]),
    }


def _pod(job: Job, request: Request, out: str | None) -> dict[str, Any]:
    claims = _claims(request.volumes, out)
    needs: dict[str, Any] = {"cpu": job.procs * cores_each(request.cpus, request.gpus)}
    gpus = {"nvidia.com/gpu": job.procs} if request.gpus else {}
    environment = {"OMP_NUM_THREADS": str(needs["cpu"] // job.procs)}
    environment |= {"XDG_CACHE_HOME": str(min(claims) / ".cache")} if claims else {}  # So that tars are indexed once.
    container = {
        "name": "gatepool",
        "image": request.image,
        "command": list(map(_literal, job.node_program(f"{request.name}-0.{request.name}", "python"))),
        "workingDir": str(WORK),
        "env": [{"name": name, "value": _literal(value)} for name, value in (environment | job.environment).items()],
        "envFrom": [{"secretRef": {"name": name}} for name in request.secrets],
        "resources": {"requests": needs | ({"memory": request.memory} if request.memory else {}), "limits": gpus},
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},  # NCCL needs more than the default 64 MB.
            *({"name": claim.replace(".", "-"), "mountPath": str(path)} for path, claim in claims.items()),
        ],
    }
    claimed = [
        {"name": claim.replace(".", "-"), "persistentVolumeClaim": {"claimName": claim}}
        for claim in dict.fromkeys(claims.values())
    ]
    return {
        "subdomain": request.name,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": SAVE_SECONDS,
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}, *claimed],
    }


def _claims(volumes: list[str], out: str | None) -> dict[PurePosixPath, str]:
    claims = {}
    for volume in volumes:
        if not (match := re.fullmatch(r"([a-z0-9][a-z0-9.-]*)(?::(/.+))?", volume)):
            raise GatepoolError(f"--volume {volume}: write CLAIM or CLAIM:/PATH")
        claims[PurePosixPath(match[2] or WORK)] = match[1]
    if out is not None and "://" not in out and not any(map((WORK / out).is_relative_to, claims)):
        if claims:
            raise GatepoolError(f"{WORK / out} is on no --volume, so it would be lost with the pods")
        claims[PurePosixPath(*(WORK / out).parts[:2])] = DEFAULT_CLAIM
    return claims


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)`, and reads `$$` as `$`."""
    return re.sub(r"\$(?=[($])", "$$", text)


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _quoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_quoted, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
