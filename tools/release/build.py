"""Builds what users download into target/downloads. It publishes nothing."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from sources import CHART, DOWNLOADS, ROOT, TARGET, output, third_party_licences, version

BUILT = TARGET / "dist"
PROGRAMS = [BUILT / "rscctl", BUILT / "rsc-coordinator"]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def platform_of(*files: Path) -> str:
    """Such as `linux-x86_64-glibc2.34`, with the latest version that the files ask the loader for."""
    needs = re.findall(r"Name: GLIBC_2\.(\d+)", output("readelf", "--version-info", *files))
    return f"linux-{platform.machine()}-glibc2.{max(map(int, needs))}"


def pack(directory: Path, archive: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        return member

    with tarfile.open(archive, "w:gz") as tar:
        tar.add(directory, directory.name, filter=anonymous)


def pack_programs(release: str, licences: Path, work: Path, out: Path) -> None:
    directory = shutil.copytree(licences, work / f"rsc-{release}")
    for file in [*PROGRAMS, ROOT / "docker/systemd/rsc-coordinator.service"]:
        shutil.copy(file, directory)
    pack(directory, out / f"rsc-{release}-{platform_of(*PROGRAMS)}.tar.gz")


def pack_wheels(release: str, licences: Path, work: Path, out: Path) -> None:
    """Adds the licences to the wheels, and takes the checkout's path out of their bills of materials."""
    for name in [f"rsc_sdk-{release}", f"rsc_tools-{release}"]:
        [wheel] = (TARGET / "wheels").glob(f"{name}-*.whl")
        output(sys.executable, "-m", "wheel", "unpack", "--dest", work, wheel)
        information = work / name / f"{name}.dist-info"
        shutil.copytree(licences, information / "licenses")
        for bill in information.glob("sboms/*"):
            bill.write_text(bill.read_text().replace(ROOT.as_uri(), "file:///rsc"))
        output(sys.executable, "-m", "wheel", "pack", "--dest-dir", out, work / name)


def pack_jars(release: str, licences: Path, work: Path, out: Path) -> None:
    """The group `rsc` of a Maven repository. It is built in a copy, which has no stale classes."""
    java = shutil.copytree(ROOT / "sdk/java", work / "java", ignore=shutil.ignore_patterns("target"))
    modules, library = ["client", "junit", "spring-boot-starter"], BUILT / "librsc_java.so"
    shutil.copytree(licences, java / "client/src/main/resources/META-INF", dirs_exist_ok=True)
    for module in modules[1:]:
        (directory := java / module / "src/main/resources/META-INF").mkdir(parents=True, exist_ok=True)
        shutil.copy(licences / "LICENSE", directory)
    run(
        *["mvn", "--batch-mode", "--quiet", "--file", java, "--activate-profiles=release", "deploy"],
        *[f"--projects={','.join(modules)}", "--also-make", "-Dmaven.test.skip", "-Dmaven.install.skip"],
        *[f"-Drsc.library={library}", f"-DaltDeploymentRepository=downloads::{(work / 'maven').as_uri()}"],
    )
    # These list the versions, and would replace the lists of a repository that has others.
    for versions in list((work / "maven").rglob("maven-metadata.xml*")):
        versions.unlink()
    pack(work / "maven/rsc", out / f"rsc-maven-{release}-{platform_of(library)}.tar.gz")


def pack_chart(work: Path, out: Path) -> None:
    chart = shutil.copytree(ROOT / CHART, work / "chart")
    shutil.copy(ROOT / "LICENSE", chart)
    output(output("tools/setup/helm"), "package", chart, "--destination", out)


def main() -> None:
    release = version()
    os.umask(0o022)
    # A build that fails must not leave an earlier one's files to be taken for its own.
    shutil.rmtree(DOWNLOADS, ignore_errors=True)
    run("tools/wheels/build")  # This compiles the programs and Java's library too.
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        (out := work / "out").mkdir()
        (licences := work / "licences").mkdir()
        shutil.copy(ROOT / "LICENSE", licences)
        (licences / "THIRD-PARTY-LICENSES").write_text(third_party_licences())
        for step in [pack_programs, pack_wheels, pack_jars]:
            step(release, licences, work, out)
        pack_chart(work, out)
        sums = [f"{hashlib.sha256(it.read_bytes()).hexdigest()}  {it.name}\n" for it in sorted(out.iterdir())]
        (out / "SHA256SUMS").write_text("".join(sums))
        shutil.move(out, DOWNLOADS)
    print(f"{DOWNLOADS}:")
    for file in sorted(DOWNLOADS.iterdir()):
        print(f"{file.stat().st_size:>12,}  {file.name}")


if __name__ == "__main__":
    main()
