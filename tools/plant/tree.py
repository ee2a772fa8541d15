"""Keeps a copy of the source that has the bugs in it, and builds the checks' programs from it."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import edits
from bugs import Bug

ROOT = Path(__file__).resolve().parents[2]
GENERATED = {".git", ".terraform", "__pycache__", "jepsen-runs", "node_modules", "target"}
CARGO = os.environ.get("CARGO", "cargo")


class BuildError(Exception):
    """Holds what the compiler said."""


def planted_files(bugs: list[Bug]) -> dict[Path, str]:
    """The text of each file that differs from the product's."""
    texts = {}
    for file in {bug.edit.file for bug in bugs} | {edits.SCRIPT_LOADER}:
        own = {bug.switch: bug.edit for bug in bugs if bug.edit.file == file}
        texts[Path(file)] = edits.apply((ROOT / file).read_text(), own)
    loader = Path(edits.SCRIPT_LOADER)
    return texts | {loader: edits.lua_switches(texts[loader])}


def files(top: Path) -> Iterator[Path]:
    for directory, directories, names in os.walk(top):
        directories[:] = set(directories) - GENERATED
        yield from (Path(directory, name).relative_to(top) for name in set(names) - GENERATED)


class Tree:
    """Lives in target/planted from run to run, so that Cargo builds only what has changed."""

    def __init__(self) -> None:
        command = [CARGO, "metadata", "--no-deps", "--format-version", "1"]
        metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
        self.directory = Path(metadata["target_directory"], "planted")
        self.source = self.directory / "source"
        self.build_directory: str = metadata["build_directory"]
        self.source.mkdir(parents=True, exist_ok=True)

    def update(self, planted: dict[Path, str]) -> None:
        wanted = set(files(ROOT))
        for file in set(files(self.source)) - wanted:
            (self.source / file).unlink()
        for file in wanted:
            content = planted[file].encode() if file in planted else (ROOT / file).read_bytes()
            write_if_changed(self.source / file, content)

    def build(self, programs: set[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """Returns the path of each program."""
        # The whole workspace and a test give the dependencies the features that `make test` built them with.
        selection = [word for it in sorted(programs | {("--test", "sim")}) if it[0] != "--lib" for word in it]
        paths = self.cargo("build", "--workspace", *selection)
        # One crate's unit tests build sooner than the workspace's, though some dependencies are built again.
        for crate in sorted(name for kind, name in programs if kind == "--lib"):
            [paths["--lib", crate]] = self.cargo("test", "--no-run", "--lib", "--package", crate).values()
        return paths

    def cargo(self, *arguments: str) -> dict[tuple[str, str], str]:
        # The product's build directory supplies the dependencies. Cargo gives what it builds through a
        # workspace wrapper other file names, so nothing with a bug in it replaces the product's.
        wrapper = self.directory / "rustc-wrapper"
        # Not sh, which drops those of Cargo's variables that have a hyphen in their name.
        write_if_changed(wrapper, b'#!/usr/bin/env bash\nexec "$@"\n')
        wrapper.chmod(0o755)
        environment = os.environ | {
            "CARGO_BUILD_BUILD_DIR": self.build_directory,
            "CARGO_TARGET_DIR": str(self.directory / "target"),
            "RUSTC_WORKSPACE_WRAPPER": str(wrapper),
        }
        command = [CARGO, *arguments, "--locked", "--quiet", "--message-format", "json"]
        done = subprocess.run(command, cwd=self.source, env=environment, capture_output=True, text=True)
        messages = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        if done.returncode != 0:
            said = [it["message"] for it in messages if it["reason"] == "compiler-message"]
            raise BuildError("".join(it["rendered"] for it in said if it["level"] == "error") + done.stderr)
        built = [it for it in messages if it.get("executable")]
        return {(f"--{it['target']['kind'][0]}", it["target"]["name"]): it["executable"] for it in built}


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
