"""The hosts of a DeepSpeed hostfile, each reached by ssh."""

import re
import shlex
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gatepool import GatepoolError
from gatepool.files import read_text
from gatepool_launch.launchers.job import Job
from gatepool_launch.launchers.processes import Process, first_failure, forwarding_signals, start

_LINE = re.compile(r"(?P<host>(?:[\w.-]+@)?\w[\w.-]*)\s+slots\s*=\s*(?P<slots>[1-9][0-9]*)", re.IGNORECASE)
_SSH = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15", "--"]

# The script travels on standard input, where no login shell can misread it and `ps` cannot show it. A later line
# there names a signal, and the end of that input, however it comes, saves and stops the job.
_SCRIPT = """\
{{
cd {folder} || exit
{exports}exec 3<&0
{program} 3<&- &
job=$!
{{ read -r name <&3; kill -s "${{name:-TERM}}" $job; }} >/dev/null 2>&1 &
wait $job
status=$?
kill $! 2>/dev/null
exit $status
}}
"""


def read_hostfile(path: Path) -> dict[str, int]:
    """Each host's processes."""
    hosts: dict[str, int] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (match := _LINE.fullmatch(text)):
            raise GatepoolError(f"{path}, line {number}: write a host and its GPUs, as in 'node-1 slots=8'")
        if match["host"] in hosts:
            raise GatepoolError(f"{path}, line {number}: {match['host']} is listed twice")
        hosts[match["host"]] = int(match["slots"])
    if not hosts:
        raise GatepoolError(f"{path} lists no host")
    return hosts


def host_scripts(job: Job, hosts: dict[str, int], master: str | None) -> dict[str, str]:
    master = master or next(iter(hosts)).rpartition("@")[2]
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in job.environment.items())
    return {
        host: _SCRIPT.format(
            folder=shlex.quote(str(Path.cwd())),
            exports=exports,
            program=shlex.join(replace(job, nodes=len(hosts), procs=slots).node_program(master)),
        )
        for host, slots in hosts.items()
    }


def shell_on(host: str) -> list[str]:
    return ["sh"] if host == "localhost" else [*_SSH, host, "sh"]


def launch_hosts(scripts: dict[str, str]) -> int:
    shells: dict[str, Process] = {}

    def tell(shell: Process, text: str) -> None:
        assert shell.stdin is not None
        with suppress(BrokenPipeError):
            shell.stdin.write(text.encode())

    def forward(number: signal.Signals) -> None:
        for shell in shells.values():
            tell(shell, number.name.removeprefix("SIG") + "\n")

    try:
        for host, script in scripts.items():
            shells[host] = start(shell_on(host), stdin=subprocess.PIPE, bufsize=0)
            tell(shells[host], script)
        with forwarding_signals(forward):
            return first_failure({f"ssh to {host}": shell.poll for host, shell in shells.items()})
    finally:
        forward(signal.SIGTERM)
        for shell in shells.values():
            shell.communicate()
