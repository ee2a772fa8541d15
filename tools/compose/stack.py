"""Runs the services of the Compose files as processes, for machines with no Docker engine.

Compose reads the files. Each service then gets its command, variables, user and volumes from that reading, a
read-only view of this machine's programs, and an address on a private network. All end with this process.
"""

import json
import os
import pwd
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
PROGRAMS = ["rsc-coordinator", "rscctl", "examples/sample_consumer", "examples/sample_publisher"]
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
PATIENCE_S = 120

Service = dict[str, Any]


@dataclass
class Image:
    """What a service gets from its image, and not from the Compose file."""

    user: str
    # A new volume that is mounted here belongs to the user. Any other belongs to root.
    data: str = ""
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


IMAGES = {
    "rsc-coordinator": Image(
        "10001",
        "/var/lib/rsc",
        ["rsc-coordinator"],
        ["serve"],
        {"RSC_LISTEN": "0.0.0.0:8080", "RSC_DATA_DIR": "/var/lib/rsc"},
    ),
    "rsc-samples": Image("10001", environment={"SAMPLE_LISTEN": "0.0.0.0:8080"}),
    "redis": Image("redis", "/data"),
    "prom/prometheus": Image("nobody", "/prometheus", ["prometheus"]),
}


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, check=False)
    if ended.returncode != 0:
        raise RuntimeError(f"{ended.stderr}{ended.stdout}(exit status {ended.returncode})")
    return ended.stdout


def read_services(*files: str, **variables: str) -> dict[str, Service]:
    """The services as Compose understands them. It fails on an invalid file."""
    prefix = output(ROOT / "tools/setup/conda", "docker-compose", "docker-compose=5.5.1").strip()
    named = [f"--file={ROOT / 'docker' / file}" for file in files]
    command = [f"{prefix}/bin/docker-compose", *named, "--profile=tools", "config", "--format=json"]
    return json.loads(output(*command, env={"PATH": PATH, **variables}))["services"]


def eventually(what: str, check: Callable[[], object]) -> None:
    deadline, last = time.monotonic() + PATIENCE_S, ""
    while time.monotonic() < deadline:
        try:
            if check():
                return
        except RuntimeError as error:
            last = str(error)
        time.sleep(0.2)
    raise TimeoutError(f"waited in vain until {what}\n{last}")


class Namespace:
    """A network namespace. It lasts until the input of its one process is closed."""

    def __init__(self) -> None:
        command = ["unshare", "--net", "sh", "-c", "echo made; exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if not self.holder.stdout or self.holder.stdout.readline() != "made\n":
            raise RuntimeError("cannot make a network namespace")
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        self.ip("link set lo up")

    def ip(self, words: str) -> None:
        output(*self.enter, "ip", *words.split(), env={"PATH": PATH})

    def close(self) -> None:
        self.holder.communicate()


class Stack:
    """The volumes are kept in `directory`, so they outlast `down`."""

    def __init__(self, services: dict[str, Service], directory: Path) -> None:
        self.services = {
            name: service
            for name, service in services.items()
            if service["image"].split(":")[0] in IMAGES and service.get("deploy", {}).get("replicas") != 0
        }
        self.directory = directory
        self.networks: dict[str, Namespace] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def up(self, first_address: int = 1) -> None:
        """Starts each service that has no profile, after those that it depends on."""
        switch = self.networks["switch"] = Namespace()
        switch.ip("link add name bridge0 up type bridge")
        hosts = ["127.0.0.1 localhost"]
        for number, (name, service) in enumerate(self.services.items(), first_address):
            own = self.networks[name] = Namespace()
            if service.get("network_mode") != "none":
                peer = f"peer name eth0 netns {own.holder.pid}"
                switch.ip(f"link add name port{number} master bridge0 up type veth {peer}")
                own.ip(f"address add 10.78.0.{number}/24 dev eth0")
                own.ip("link set eth0 up")
                hosts.append(f"10.78.0.{number} {name}")
        (self.directory / "hosts").write_text("\n".join(hosts) + "\n")
        for name, service in self.services.items():
            if not service.get("profiles"):
                self._start(name)

    def down(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()
        for network in self.networks.values():
            network.close()
        self.processes, self.networks = {}, {}

    def run(self, name: str, *arguments: str) -> str:
        """Like `docker compose run`."""
        return self.exec(name, *self._entrypoint(name), *arguments)

    def exec(self, name: str, *command: str) -> str:
        """Runs a command with the service's address, user, variables and volumes."""
        return output(*self._sandbox(name), *command, env=self._environment(name))

    def get(self, name: str, path: str) -> Any:
        """Asks the service at the port that it publishes."""
        url = f"http://{name}:{self.services[name]['ports'][0]['target']}{path}"
        return json.loads(self.exec("rscctl", "curl", "--silent", "--show-error", "--fail", "-m10", url))

    def logs(self) -> str:
        logs = sorted(self.directory.glob("*.log"))
        return "\n".join(f"--- {log.stem}\n{log.read_text(errors='replace')[-2000:]}" for log in logs)

    def _start(self, name: str) -> None:
        if name in self.processes or name not in self.services:
            return
        service = self.services[name]
        for other in service.get("depends_on", {}):
            self._start(other)
        for other, need in service.get("depends_on", {}).items():
            if need["condition"] == "service_completed_successfully":
                assert self.processes[other].wait(2 * PATIENCE_S) == 0, f"{other} failed"
        arguments = service.get("command") or ([] if service.get("entrypoint") else self._image(name).command)
        command = [*self._sandbox(name), *self._entrypoint(name), *arguments]
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, env=self._environment(name), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _image(self, name: str) -> Image:
        return IMAGES[self.services[name]["image"].split(":")[0]]

    def _entrypoint(self, name: str) -> list[str]:
        return self.services[name].get("entrypoint") or self._image(name).entrypoint

    def _environment(self, name: str) -> dict[str, str]:
        own = self.services[name].get("environment", {})
        return {"PATH": PATH, "HOME": "/tmp", **self._image(name).environment, **own}

    def _sandbox(self, name: str) -> list[str]:
        service, image = self.services[name], self._image(name)
        user = service.get("user", image.user)
        uid = int(user) if user.isdigit() else pwd.getpwnam(user).pw_uid

        words = [*self.networks[name].enter, "bwrap", "--die-with-parent", "--unshare-pid", "--chdir", "/"]
        for system in ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"]:
            words += ["--ro-bind-try", system, system]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/usr/local/bin"]
        words += ["--ro-bind", str(self.directory / "hosts"), "/etc/hosts"]
        for program in PROGRAMS:
            assert (BUILT / program).exists(), f"{BUILT / program} is missing; run `make test` first"
            words += ["--ro-bind", str(BUILT / program), f"/usr/local/bin/{Path(program).name}"]
        for target in service.get("tmpfs", []):
            words += ["--perms", "1777", "--tmpfs", target]
        for volume in service.get("volumes", []):
            source, target = self.directory / volume["source"], volume["target"]
            if volume["type"] == "volume" and not source.exists():
                source.mkdir(0o755)
                os.chown(source, uid if target == image.data else 0, 0)
            words += [
                "--dir",
                target,
                "--ro-bind" if volume.get("read_only") else "--bind",
                str(source),
                target,
            ]
        if service.get("read_only"):
            words += ["--remount-ro", "/"]
        return [
            *words,
            "setpriv",
            f"--reuid={uid}",
            f"--regid={uid}",
            "--clear-groups",
            "--bounding-set=-all",
        ]
