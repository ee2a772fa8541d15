"""What a release reads from the checkout: its version, and the licences of the crates that it links."""

import json
import os
import re
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
TARGET = (ROOT / os.environ.get("CARGO_TARGET_DIR", "target")).resolve()
DOWNLOADS = TARGET / "downloads"
CHART = "docker/helm/rsc-coordinator"


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def version(root: Path = ROOT) -> str:
    """The one version of everything. It ends the program if a file names another."""
    own: str = tomllib.loads((root / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    named: dict[str, str | None] = {}
    for file in ["sdk/python/pyproject.toml", "tools/wheels/pyproject.toml"]:
        # With none of its own, a wheel has its crate's.
        named[file] = tomllib.loads((root / file).read_text())["project"].get("version", own)
    for pom in sorted(root.glob("sdk/java/**/pom.xml")):
        project = ElementTree.parse(pom)
        places = ["{*}properties/{*}rsc.version", "{*}version", "{*}parent/{*}version"]
        if "target" not in (file := pom.relative_to(root)).parts:
            named[str(file)] = next(filter(None, map(project.findtext, places)), None)
    chart = dict(re.findall(r"""^(\w+): ["']?([^"'\s]+)""", (root / CHART / "Chart.yaml").read_text(), re.M))
    named |= {f"{CHART}/Chart.yaml's {field}": chart.get(field) for field in ["version", "appVersion"]}
    if others := [f"\n  {place}: {it}" for place, it in named.items() if it != own]:
        raise SystemExit(f"Cargo.toml has the version {own}, but these differ:{''.join(others)}")
    return own


def third_party_licences() -> str:
    """Lists the crates that are linked, and then each licence's text once, with the crates that have it."""
    packages = [f"--package={it}" for it in ["rscctl", "rsc-coordinator", "rsc-python", "rsc-java"]]
    features = ["--locked", "--features=rsc-python/extension,rsc-java/jni"]
    tree = output("cargo", "tree", *features, *packages, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print=host-tuple")
    metadata = output("cargo", "metadata", *features, "--format-version=1", f"--filter-platform={host}")

    crates, texts = [], defaultdict(set)
    for package in json.loads(metadata)["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or not package["source"]:
            continue
        crates.append(f"{name}: {package['license']} {package['repository'] or ''}".strip())
        # At any depth, for the C libraries that some crates hold.
        for file in sorted(Path(package["manifest_path"]).parent.rglob("*")):
            if file.is_file() and re.fullmatch(r"(?i)(licen[cs]e|copying|notice)(?!.*\.rs$).*", file.name):
                texts[file.read_text(errors="replace").strip()].add(name)
    parts = ["Redis Stream Coordinator is built from these crates.\n\n" + "\n".join(crates)]
    parts += [f"{', '.join(sorted(names))}\n\n{text}" for text, names in texts.items()]
    return f"\n\n{'-' * 80}\n".join(parts) + "\n"
