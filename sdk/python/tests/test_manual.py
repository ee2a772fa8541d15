"""Runs the manual's Python, and the example."""

import json
import re
import signal
import socket
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path
from typing import Any

from support import PATIENCE, program, until

import rsc

ROOT = Path(__file__).parents[3]


def blocks(page: str) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def installed(name: str, command: str, lines: str = "") -> str:
    """Runs a program of the wheel `rsc-tools`."""
    words = [str(Path(sysconfig.get_path("scripts"), name)), *command.split()]
    return subprocess.run(
        words, input=lines, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE
    ).stdout


def test_the_tutorial(rsc_client: rsc.Client) -> None:
    def produce(*orders: dict[str, object]) -> None:
        installed("rscctl", "produce orders --key-field customer", "\n".join(map(json.dumps, orders)))

    assert rsc.__version__ in installed("rsc-coordinator", "--version")
    installed("rscctl", "stream create orders --shards 2 --format packed")
    installed("rscctl", "group create orders billing --order key")
    produce({"customer": "ada", "number": 1})
    with program("-c", *blocks("docs/tutorial.md")) as billing:
        assert billing.line() == "billed ada for order 1, from shard 0"
        installed("rscctl", "stream scale orders --shards 4 --wait")
        produce({"customer": "ada"}, {"customer": "ada", "number": 5}, {"customer": "cy", "number": 6})
        assert billing.line().startswith("billed cy for order 6")
        until(lambda: "KeyError: 'number'" in installed("rscctl", "group held orders billing"))
        installed("rscctl", "group skip orders billing --key ada --yes")
        assert billing.line() == "billed ada for order 5, from shard 2"
        billing.send_signal(signal.SIGINT)
        assert billing.end()[0] == 0


def test_the_quick_start(client: rsc.Client) -> None:
    with program("-c", *blocks("README.md")) as quick_start:
        assert "ada" in quick_start.line()
        quick_start.terminate()
        assert quick_start.end() == (0, "", "")


def test_the_guide_has_the_right_types(tmp_path: Path) -> None:
    (tmp_path / "guide.py").write_text("\n".join(blocks("docs/guides/python.md")))
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "guide.py"], cwd=tmp_path, check=True)


def test_the_stub_matches_the_native_module(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "mypy.stubtest", "--concise", "rsc._native"]
    (tmp_path / "allowed").write_text("rsc._native.__all__")
    subprocess.run([*command, "--allowlist", "allowed"], cwd=tmp_path, check=True)


def test_the_shop_under_gunicorn(rsc_client: rsc.Client) -> None:
    def ask(path: str, body: object = None) -> Any:
        data, headers = json.dumps(body).encode() if body else None, {"content-type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=PATIENCE
        ) as reply:
            return json.load(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--preload",
            "--workers=2",
            "--worker-class=asgi",
            "--no-control-socket",
        ]
        command += [f"--bind=fd://{listener.fileno()}", "shop:api"]
        with subprocess.Popen(
            command, cwd=ROOT / "sdk/python/examples", pass_fds=[listener.fileno()]
        ) as server:
            try:
                for cents in range(1, 11):
                    ask("/orders", {"customer": "ada", "cents": cents})
                until(
                    lambda: len(rsc_client.admin.group("orders", "totals")["currentAssignmentSummary"]) == 2
                )
                until(lambda: ask("/totals/ada") == 55)
            finally:
                server.terminate()
    assert (server.returncode, rsc_client.admin.group("orders", "totals")["currentAssignmentSummary"]) == (
        0,
        {},
    )
