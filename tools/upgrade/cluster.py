"""Three coordinators with TLS, each of either release, and a Redis with the manual's ACLs.

They listen on loopback addresses of this process's own, where a port stays free while its node restarts.
"""

import base64
import json
import os
import re
import secrets
import ssl
import subprocess
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from releases import OLD, Release
from stack import PATIENCE_S, eventually, output

NODES = [1, 2, 3]
NETWORK = f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}"
REDIS_HOST, REDIS_PORT = f"{NETWORK}.9", "16379"
URLS = {node: f"https://{NETWORK}.{node}:18080" for node in NODES}


class Process:
    """A child that ends with this process at the latest. Until it is told to stop, its end is a failure."""

    def __init__(self, command: list[str | Path], env: dict[str, str], log: Path, out: Path | None) -> None:
        self.log, self.must_run = log, True
        with log.open("ab") as errors, (out or log).open("ab") as results:
            self.child = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=results,
                stderr=errors,
                # Linux shares the processors by session. In a single one, a busy machine starves the
                # cluster until members are taken for dead, after which records may be repeated.
                start_new_session=True,
            )

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self) -> None:
        self.must_run = False
        self.child.terminate()
        assert self.child.wait(PATIENCE_S) == 0, f"{self.log} ends with:\n{self.said()[-2000:]}"

    def fails(self) -> str:
        """Waits for it to exit with an error, and returns its log."""
        self.must_run = False
        assert self.child.wait(PATIENCE_S) == 1, self.said()[-2000:]
        return self.said()


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory, self.password = directory, secrets.token_hex(16)
        self.processes: list[Process] = []
        self.nodes: dict[int, Process] = {}
        self.releases: dict[int, Release] = {}
        self.certificate, self.key = directory / "node.crt", directory / "node.key"

    def up(self) -> None:
        """Starts Redis, and the old release on every node."""
        names = ",".join(f"IP:{NETWORK}.{node}" for node in NODES)
        output(
            *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"],
            *["-subj", "/CN=node", "-addext", f"subjectAltName={names}"],
            *["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", self.key, "-out", self.certificate],
        )
        redis = ["redis-server", "--bind", REDIS_HOST, "--port", REDIS_PORT, "--dir", self.directory]
        server = self.spawn("redis", [*redis, "--save", "", "--appendonly", "yes"], {})
        self.until("Redis listens", lambda: "Ready to accept" in server.said())
        self.set_acls(OLD)
        for node in NODES:
            self.start(node, OLD)
        self.await_health()

    def down(self) -> None:
        for process in reversed(self.processes):
            process.child.kill()
            process.child.wait()

    def spawn(
        self, name: str, command: list[str | Path], env: dict[str, str], out: Path | None = None
    ) -> Process:
        log = self.directory / f"{len(self.processes):02}-{name}.log"
        self.processes.append(Process(command, {"PATH": os.environ["PATH"], **env}, log, out))
        return self.processes[-1]

    def until(self, what: str, check: Callable[[], object]) -> None:
        """Like `eventually`, but fails at once if a process has ended by itself."""

        def all_run_and_check() -> object:
            for it in self.processes:
                assert not it.must_run or it.child.poll() is None, f"{it.log} ends with:\n{it.said()[-2000:]}"
            return check()

        eventually(what, all_run_and_check)

    def redis(self, *command: str) -> Any:
        options = ["-e", "-2", "--quoted-json", "-h", REDIS_HOST, "-p", REDIS_PORT]
        return json.loads(output("redis-cli", *options, *command))

    def set_acls(self, release: Release) -> None:
        """Gives Redis's users exactly what that release's manual lists."""
        guide = release.source / release.guides / "redis.md"
        users = re.findall(r"^ACL SETUSER .*(?:\n  .*)+", guide.read_text(), re.MULTILINE)
        assert len(users) == 3, f"{guide} lists other users than these tests know"
        for user in users:
            words = user.replace("PASSWORD", self.password).split()
            self.redis(*words[:3], "-@all", *words[3:])

    def redis_url(self, user: str) -> str:
        return f"redis://{user}:{self.password}@{REDIS_HOST}:{REDIS_PORT}"

    def environment(self, user: str = "admin") -> dict[str, str]:
        return {
            "RSC_URL": ",".join(URLS.values()),
            "RSC_CA_FILE": str(self.certificate),
            "RSC_REDIS": self.redis_url("rsc-client"),
            "RSC_USERNAME": user,
            "RSC_PASSWORD": self.password,
            "XDG_CONFIG_HOME": str(self.directory),
        }

    def rscctl(self, release: Release, words: str, stdin: str = "", **variables: str) -> str:
        ended = subprocess.run(
            [release.built / "rscctl", *words.split()],
            env=self.environment() | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        if ended.returncode != 0:
            raise RuntimeError(f"the {release.name} `rscctl {words}`: {ended.stderr}{ended.stdout}")
        return ended.stdout

    def get(self, path: str, node: int | None = None) -> Any:
        node = node or next(iter(self.nodes))
        login = base64.b64encode(f"admin:{self.password}".encode()).decode()
        request = urllib.request.Request(URLS[node] + path, headers={"Authorization": f"Basic {login}"})
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(
                request, None, 30
            ) as reply:
                is_json = reply.headers.get_content_type() == "application/json"
                return json.load(reply) if is_json else reply.read().decode()
        except OSError as error:
            raise RuntimeError(f"GET {path} at node {node}: {error}") from error

    def api(self, path: str) -> Any:
        """Reads from the API, through an election if need be."""
        replies = []
        self.until(f"{path} answers", lambda: replies.append(self.get(f"/coord/v1{path}")) or True)
        return replies[0]

    def settings(self, node: int) -> dict[str, str]:
        return {
            "RSC_NODE_ID": str(node),
            "RSC_LISTEN": URLS[node].removeprefix("https://"),
            "RSC_PEERS": ",".join(f"{peer}={url}" for peer, url in URLS.items()),
            "RSC_DATA_DIR": str(self.data(node)),
            "RSC_REDIS": self.redis_url("rsc-coordinator"),
            "RSC_CLUSTER_SECRET": self.password,
            "RSC_ADMIN_PASSWORD": self.password,
            "RSC_TLS_CERT": str(self.certificate),
            "RSC_TLS_KEY": str(self.key),
            "RSC_TLS_CA": str(self.certificate),
            # So that each release has to read the other's snapshots.
            "RSC_SNAPSHOT_EVERY": "40",
            # So that a busy machine does not change which release leads.
            "RSC_RAFT_HEARTBEAT": "300ms",
        }

    def data(self, node: int) -> Path:
        return self.directory / f"data-{node}"

    def start(self, node: int, release: Release) -> None:
        command = [release.built / "rsc-coordinator", "serve"]
        self.nodes[node] = self.spawn(f"{release.name}-node-{node}", command, self.settings(node))
        self.releases[node] = release

    def stop(self, node: int) -> None:
        self.nodes.pop(node).stop()

    def replace(self, node: int, release: Release) -> None:
        self.stop(node)
        self.start(node, release)
        self.await_health()

    def await_health(self) -> None:
        """Waits until the cluster is what the runbook calls healthy."""

        def is_healthy() -> bool:
            for node in NODES:
                self.get("/readyz", node)
            nodes = self.get("/coord/v1/cluster/nodes")["nodes"]
            return all(it["role"] != "learner" and it["lag"] == 0 and not it["problem"] for it in nodes)

        self.until("the cluster is healthy", is_healthy)

    def leader(self) -> int:
        return next(it["nodeId"] for it in self.api("/cluster/nodes")["nodes"] if it["role"] == "leader")

    def lead(self, node: int) -> None:
        def leads() -> bool:
            self.rscctl(OLD, f"cluster transfer-leader {node}")
            return self.leader() == node

        self.until(f"node {node} leads", leads)

    def raft_format(self) -> int:
        """The format that the cluster writes, which is the first byte of its state."""
        return base64.b64decode(self.api("/cluster/backup")["state"])[0]
