"""Installs each file of target/downloads outside the checkout, and makes it do its main job."""

import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
import stack as stacks
import test_chart
from sources import CHART, DOWNLOADS, ROOT, TARGET, version
from stack import Stack, eventually, output
from test_chart import stack  # noqa: F401

VERSION = version()
PROGRAMS, JARS = f"rsc-{VERSION}-linux-*.tar.gz", f"rsc-maven-{VERSION}-linux-*.tar.gz"
SDK_WHEEL, TOOLS_WHEEL = f"rsc_sdk-{VERSION}-*.whl", f"rsc_tools-{VERSION}-*.whl"
PACKAGED_CHART = f"rsc-coordinator-{VERSION}.tgz"
NATIVE = [PROGRAMS, JARS, SDK_WHEEL, TOOLS_WHEEL]
ALL = [*NATIVE, PACKAGED_CHART]
ELF = b"\x7fELF"


def download(pattern: str) -> Path:
    [file] = DOWNLOADS.glob(pattern)
    return file


def contents(name: str, data: bytes) -> dict[str, bytes]:
    """Every file of an archive, and of the archives in it."""
    if name.endswith((".whl", ".jar")):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            members = {it: zipped.read(it) for it in zipped.namelist()}
    elif name.endswith("gz"):
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            members = {it.name: file.read() for it in tar if (file := tar.extractfile(it))}
    else:
        return {name: data}
    return {
        path: it for inner, data in members.items() for path, it in contents(f"{name}/{inner}", data).items()
    }


@cache
def files(pattern: str) -> dict[str, bytes]:
    return contents(download(pattern).name, download(pattern).read_bytes())


def binaries(pattern: str) -> list[bytes]:
    found = [data for data in files(pattern).values() if data.startswith(ELF)]
    assert found
    return found


def unpack(pattern: str, directory: Path) -> None:
    output("tar", "--directory", directory, "--extract", "--file", download(pattern))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(log: Path, *command: str | Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()
            print(f"--- {log.name}\n{log.read_text()[-2000:]}")


@contextmanager
def cluster(programs: Path, directory: Path) -> Iterator[dict[str, str]]:
    """Runs Redis and a coordinator, with the README's stream and group. Gives a client's variables."""
    redis_port, address = free_port(), f"127.0.0.1:{free_port()}"
    shared = {"PATH": f"{programs}:{os.environ['PATH']}", "RSC_REDIS": f"redis://127.0.0.1:{redis_port}"}
    node = {
        **shared,
        "RSC_LISTEN": address,
        "RSC_DATA_DIR": str(directory / "data"),
        "RSC_ADMIN_PASSWORD": os.urandom(16).hex(),
    }
    client = {**shared, "RSC_URL": f"http://{address}", "HOME": str(directory)}
    client |= {"RSC_USERNAME": "admin", "RSC_PASSWORD": node["RSC_ADMIN_PASSWORD"]}
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""]
    with (
        running(directory / "redis.log", *redis, env=shared),
        running(directory / "node.log", programs / "rsc-coordinator", "serve", env=node),
    ):
        eventually("the node is ready", lambda: output(programs / "rscctl", "doctor", env=client))
        for command in [
            "stream create orders --shards 4 --format packed",
            "group create orders billing --order key",
        ]:
            output(programs / "rscctl", *command.split(), env=client)
        yield client


def serve_and_consume(programs: Path, directory: Path) -> None:
    for name in ["rscctl", "rsc-coordinator"]:
        assert output(programs / name, "--version").split() == [name, VERSION]
    orders = [{"customer": f"c{number % 7}", "number": number} for number in range(1000)]
    with cluster(programs, directory) as env:
        for half, shards in [(orders[:500], 7), (orders[500:], 2)]:
            (directory / "half").write_text("\n".join(map(json.dumps, half)))
            for command in [
                "produce orders half --key-field customer",
                f"stream scale orders --shards {shards}",
            ]:
                output(programs / "rscctl", *command.split(), env=env)
        consume = "consume orders --group billing --max 1000 --json"
        lines = output(programs / "rscctl", *consume.split(), env=env).splitlines()
        handled = [json.loads(json.loads(line)["fields"]["payload"]) for line in lines]
        # The sort is stable, so each customer's orders must have come in order.
        assert sorted(handled, key=lambda it: it["customer"]) == sorted(orders, key=lambda it: it["customer"])

        # Only an optimised program must hold the pages itself.
        for page in ["/console/sign-in.html", "/scalar", "/swagger-ui.html"]:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                env["RSC_URL"] + page
            ) as reply:
                assert b"<script" in reply.read(), page


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert not tmp_path.is_relative_to(ROOT), "TMPDIR must be outside the checkout"
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def programs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    unpack(PROGRAMS, directory := tmp_path_factory.mktemp("programs"))
    return directory / f"rsc-{VERSION}"


def test_the_programs_serve_a_stream_through_reshards(programs: Path, tmp_path: Path) -> None:
    serve_and_consume(programs, tmp_path)


def test_the_wheels_run_a_cluster_and_the_readme(tmp_path: Path) -> None:
    output(sys.executable, "-m", "venv", "venv")
    scripts = tmp_path / "venv/bin"
    output(scripts / "pip", "install", "--no-index", download(SDK_WHEEL), download(TOOLS_WHEEL))
    assert output(scripts / "python", "-I", "-c", "import rsc; print(rsc.__version__)").strip() == VERSION
    serve_and_consume(scripts, tmp_path)

    (other := tmp_path / "other").mkdir()
    [program] = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    log = other / "python.log"
    with cluster(scripts, other) as env, running(log, scripts / "python", "-Iuc", program, env=env) as python:
        eventually("it has handled its record", lambda: log.read_text())
        python.terminate()
        assert (python.wait(60), log.read_text()) == (0, "tea for ada\n")


def test_the_jars_build_and_run_the_sample(programs: Path, tmp_path: Path) -> None:
    # The other groups are shared with the usual repository, which saves fetching Spring again.
    (repository := tmp_path / "repository").mkdir()
    for group in Path.home().glob(".m2/repository/*"):
        if group.name != "rsc":
            (repository / group.name).symlink_to(group)
    unpack(JARS, repository)
    for name in ["rsc-client", "rsc-junit", "rsc-spring-boot-starter"]:
        for kind, suffix in [("sources", ".java"), ("javadoc", ".html")]:
            with zipfile.ZipFile(repository / "rsc" / name / VERSION / f"{name}-{VERSION}-{kind}.jar") as jar:
                assert any(it.endswith(suffix) for it in jar.namelist())
    options = f"{os.environ.get('MAVEN_OPTS', '')} -Dmaven.repo.local={repository}"
    env = {**os.environ, "MAVEN_OPTS": options, "RSCCTL": str(programs / "rscctl")}
    assert "totals are exact" in output(ROOT / "sdk/java/sample/check", env=env)


def test_the_charts_pods_form_a_cluster(
    programs: Path,
    stack: Stack,  # noqa: F811
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    unpack(PACKAGED_CHART, directory := tmp_path_factory.mktemp("chart"))
    monkeypatch.setattr(test_chart, "CHART", directory / "rsc-coordinator")
    monkeypatch.setattr(stacks, "BUILT", programs)
    monkeypatch.setattr(stacks, "PROGRAMS", ["rsc-coordinator", "rscctl"])
    test_chart.test_the_pods_as_processes_form_a_cluster_and_pass_their_probes(stack, {})


def test_the_chart_is_valid(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(test_chart, "CHART", download(PACKAGED_CHART))
    optional = {"ServiceMonitor", "PrometheusRule"}
    test_chart.test_the_chart_lints_and_is_valid(test_chart.EVERYTHING, test_chart.OLDEST, optional)
    assert test_chart.container(test_chart.render({})["StatefulSet"])["image"].endswith(f":{VERSION}")


def test_the_checksums_cover_every_file() -> None:
    lines = output("env", "--chdir", DOWNLOADS, "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS")
    assert sorted(lines.splitlines()) == sorted(f"{download(it).name}: OK" for it in ALL)
    assert len(list(DOWNLOADS.iterdir())) == len(ALL) + 1


@pytest.mark.parametrize("pattern", ALL)
def test_each_has_its_licences(pattern: str) -> None:
    by_name = {Path(path).name: data for path, data in files(pattern).items()}
    assert by_name["LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert pattern not in NATIVE or b"\ntokio v1." in by_name["THIRD-PARTY-LICENSES"]


@pytest.mark.parametrize("pattern", ALL)
def test_no_file_names_a_directory_of_this_machine(pattern: str) -> None:
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    rust = Path(output("env", "--chdir", ROOT, "rustc", "--print=sysroot").strip())
    own = [cargo / "registry", rust, TARGET / "dist", *(ROOT / it for it in ["sdk", "tools", "coordinator"])]
    assert [(path, it) for path, data in files(pattern).items() for it in own if bytes(it) in data] == []


@pytest.mark.parametrize("pattern", NATIVE)
def test_the_name_has_the_glibc_that_it_needs(pattern: str) -> None:
    [named] = re.findall(r"(?:glibc2\.|manylinux_2_)(\d+)", download(pattern).name)
    for data in binaries(pattern):
        Path("binary").write_bytes(data)
        needs = output("readelf", "--version-info", "--dynamic", "binary")
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= int(named)
        libraries = set(re.findall(r"Shared library: \[(?:lib)?([a-z_]+)", needs))
        assert "c" in libraries
        assert libraries <= {"c", "m", "dl", "rt", "pthread", "ld", "gcc_s"}


@pytest.mark.parametrize("pattern", NATIVE)
def test_only_python_keeps_the_systems_allocator_for_its_forks(pattern: str) -> None:
    assert {b"mimalloc" in data for data in binaries(pattern)} == {pattern != SDK_WHEEL}


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("sdk/python/pyproject.toml", 'dynamic = ["version"]', 'version = "9.9.9"'),
        ("sdk/java/pom.xml", f">{VERSION}<", ">9.9.9<"),
        ("sdk/java/junit/pom.xml", f">{VERSION}<", ">9.9.9<"),
        ("sdk/java/sample/pom.xml", f">{VERSION}<", ">9.9.9<"),
        (f"{CHART}/Chart.yaml", f"\nversion: {VERSION}", "\nversion: 9.9.9"),
        (f"{CHART}/Chart.yaml", f"appVersion: {VERSION}", 'appVersion: "9.9.9"'),
    ],
)
def test_another_version_is_refused_by_name(file: str, old: str, new: str, tmp_path: Path) -> None:
    for name in {
        "Cargo.toml",
        "sdk/python/pyproject.toml",
        "tools/wheels/pyproject.toml",
        f"{CHART}/Chart.yaml",
        file,
    }:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text((ROOT / name).read_text())
    assert version(tmp_path) == VERSION
    (tmp_path / file).write_text((ROOT / file).read_text().replace(old, new))
    with pytest.raises(SystemExit, match=rf"{file}.*: 9\.9\.9$"):
        version(tmp_path)
