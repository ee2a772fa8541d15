"""The two releases that the upgrade tests run. As a program, this builds what is missing of both."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stack import BUILT, ROOT

# The commit of the last release.
COMMIT = "afb6303"
CACHE = BUILT.parent / "released" / COMMIT
# What client.rs imports.
CRATES = {"rsc", "rsc_event_store", "rsc_toolkit", "tokio"}


@dataclass(frozen=True)
class Release:
    name: str
    source: Path
    built: Path
    # The directory of the manual's page on Redis.
    guides: str
    raft_format: int

    def build(self, *packages: str) -> None:
        """Builds the coordinator and rscctl, and links client.rs with the same libraries."""
        cargo = ["cargo", "build", "--locked", *packages, "--bin=rsc-coordinator", "--bin=rscctl"]
        messages = subprocess.check_output(
            [*cargo, "--message-format=json-render-diagnostics"],
            cwd=self.source,
            env=os.environ | {"CARGO_TARGET_DIR": str(self.built.parent), "CARGO_INCREMENTAL": "0"},
        )
        libraries = [
            f"--extern={message['target']['name']}={file}"
            for message in map(json.loads, messages.splitlines())
            if message["reason"] == "compiler-artifact" and message["target"]["name"] in CRATES
            for file in message["filenames"]
            if file.endswith(".rlib")
        ]
        client = [Path(__file__).with_name("client.rs"), "-o", self.built / "upgrade-client"]
        rustc = ["rustc", "--edition=2024", "--deny=warnings", f"-Ldependency={self.built / 'deps'}"]
        subprocess.check_call([*rustc, *libraries, *client])


OLD = Release("old", CACHE / "source", CACHE / "target/debug", "docs", raft_format=2)
NEW = Release("new", ROOT, BUILT, "docs/guides", raft_format=3)


def export_released_source() -> None:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode != 0:
        sys.exit(
            f"The upgrade tests build the released commit {COMMIT}, which this checkout lacks. "
            f"In a shallow clone, run `git fetch --unshallow`.\n{archive.stderr.decode().strip()}"
        )
    # Under another name until it is whole, so that an interrupted run leaves nothing that looks done.
    partial = CACHE / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    subprocess.run(["tar", "-x", "-C", partial], input=archive.stdout, check=True)
    partial.rename(OLD.source)


if __name__ == "__main__":
    if not OLD.source.exists():
        export_released_source()
    try:
        OLD.build("--package=rsc-coordinator", "--package=rscctl")
        NEW.build("--workspace")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed with exit status {error.returncode}")
