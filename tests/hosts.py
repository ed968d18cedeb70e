"""Test hosts: network namespaces that reach nothing but each other."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from gatepool_launch.rays.cluster import private_settings

ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}


def require(*programs):
    """CI has root and every program, so there a missing one is a failure."""
    missing = ["root"] * (os.geteuid() != 0) + [each for each in programs if not shutil.which(each)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Host:
    def __init__(self, name, folder):
        self.name, self.address, self.folder = name, ADDRESSES[name], folder
        self._holder = subprocess.Popen(["unshare", "--net", "--mount", "--uts", "cat"], stdin=subprocess.PIPE)
        self.pid = self._holder.pid
        until(lambda: psutil.Process(self.pid).name() == "cat")
        names = "".join(f"{address} {host}\n::ffff:{address} {host}\n" for host, address in ADDRESSES.items())
        self.replace("/etc/hosts", f"127.0.0.1 localhost\n::ffff:127.0.0.1 localhost\n{names}")
        self.replace("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        self.run(
            "sh", "-c", f"hostname {name} && ip link set lo up && echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"
        )

    def words(self, *program):
        return [
            "nsenter",
            f"--target={self.pid}",
            "--net",
            "--mount",
            "--uts",
            "env",
            f"--chdir={self.folder}",
            *map(str, program),
        ]

    def run(self, *program, check=True, **options):
        done = subprocess.run(self.words(*program), capture_output=True, text=True, timeout=600, check=False, **options)
        assert not (check and done.returncode), done.stderr
        return done

    def start(self, *program, **options):
        return subprocess.Popen(self.words(*program), text=True, **options)

    def gatepool(self, *arguments, **options):
        return self.run(sys.executable, "-m", "gatepool_launch", *arguments, **options)

    def start_gatepool(self, *arguments, log, **options):
        with log.open("a") as errors:
            program = (sys.executable, "-m", "gatepool_launch", *arguments)
            return self.start(*program, stdout=subprocess.PIPE, stderr=errors, **options)

    def replace(self, path, text):
        """On this host alone."""
        copy = self.folder / f"{self.name}{path.replace('/', '-')}"
        copy.write_text(text)
        self.run("mount", "--bind", copy, path)

    def processes(self):
        def namespace(pid):
            with suppress(OSError):
                return os.readlink(f"/proc/{pid}/ns/net")  # noqa: PTH115

        own = namespace(self.pid)
        assert own not in (None, namespace(os.getpid()))
        return [
            process for process in psutil.process_iter() if process.pid != self.pid and namespace(process.pid) == own
        ]

    def crash(self):
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)

    def close(self):
        self.crash()
        self._holder.communicate()


@contextmanager
def two_hosts(folder):
    require("unshare", "nsenter", "ip")
    first, second = hosts = [Host(name, folder) for name in ADDRESSES]
    try:
        first.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", second.pid)
        for host in hosts:
            host.run("sh", "-c", f"ip address add {host.address}/24 dev wire && ip link set wire up")
        yield hosts
    finally:
        for host in hosts:
            host.close()


def serve_ssh(hosts):
    require("ssh", "sshd")
    key = hosts[0].folder / "key"
    hosts[0].run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    settings = f"IdentityFile {key}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n"
    for host in hosts:
        host.replace("/etc/ssh/ssh_config", settings)
        host.run("sh", "-c", "mount -t tmpfs none /run && mkdir /run/sshd")
        options = [f"-oAuthorizedKeysFile={key}.pub", "-oStrictModes=no", "-oPidFile=none"]
        host.run(shutil.which("sshd"), "-f", "/dev/null", "-h", key, *options)


def serve_slurm(hosts):
    """A controller on the first host, and a node on each. Returns the environment for Slurm's commands."""
    require("munged", "slurmctld", "slurmd", "sbatch")
    folder = hosts[0].folder / "slurm"
    folder.mkdir()
    (folder / "key").touch(0o600)
    (folder / "key").write_bytes(os.urandom(64))
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": hosts[0].name,
        "SlurmUser": "root",
        "AuthInfo": "socket=/run/munge.socket,cred_expire=10",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "%n",
        "SlurmctldLogFile": folder / "controller.log",
        "SlurmdLogFile": folder / "%n.log",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "NodeName": f"{','.join(host.name for host in hosts)} CPUs=2",
        "PartitionName": "main Nodes=ALL Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    for host in hosts:
        host.run("mount", "-t", "tmpfs", "none", "/run")
        files = [f"--{name}=/run/munge.{name}" for name in ("socket", "pid-file", "log-file", "seed-file")]
        host.run("munged", "--force", f"--key-file={folder / 'key'}", *files)
    quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    hosts[0].start("slurmctld", "-D", **quiet)
    for host in hosts:
        host.start("slurmd", "-D", **quiet)
    until(lambda: hosts[0].run("sinfo", "-h", "-o", "%t", env=environment, check=False).stdout == "idle\n")
    return environment


def start_ray(hosts):
    """A cluster with one core on each host. Returns its address, and the environment for joining it."""
    environment = os.environ | private_settings(joining=True)
    head = (
        "import joblib, sys; joblib.cpu_count = lambda: 1\n"
        "from gatepool_launch.rays.cluster import ray_cluster\n"
        f"with ray_cluster(None, {hosts[0].address!r}) as address: print(address, flush=True); input()"
    )
    process = hosts[0].start(sys.executable, "-c", head, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    hosts[0].head, address = process, process.stdout.readline().strip()
    for host in hosts[1:]:
        options = [f"--address={address}", f"--node-ip-address={host.address}", "--num-cpus=1"]
        host.run(sys.executable, "-m", "ray.scripts.scripts", "start", *options, env=environment)
    return address, environment
