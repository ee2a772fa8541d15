"""The order of the measurements, and their table."""

import shutil
import sys
import tempfile
from pathlib import Path

import administration
import console
import failures
import java
import records
import rsc
import toolkit
from playwright.sync_api import Browser, sync_playwright
from trial import SIZES, Size, Trial
from world import Cluster

Seconds = dict[tuple[str, str], float]


def run(programs: Path, source: list[tuple[str, str]], key_field: str, without: list[str]) -> str:
    def measure(size: Size, browser: Browser | None) -> Seconds:
        print(f"Timing {size}", file=sys.stderr)
        cluster = Cluster("--processes")
        try:
            with tempfile.TemporaryDirectory(prefix="rsc-interfaces-") as directory:
                url, redis = cluster.env["RSC_URL"], cluster.env["RSC_REDIS"]
                with rsc.Client.connect(url, token=cluster.token, redis=redis) as client:
                    trial = Trial(size, cluster, client, programs, Path(directory), source, key_field)
                    in_order(trial, browser, "java" not in without)
                administration.restore(trial)
                return trial.seconds
        finally:
            cluster.stop()

    with sync_playwright() as playwright:
        browser = None
        if "console" not in without:
            program = shutil.which("chromium-headless-shell")
            browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        return table([measure(size, browser) for size in SIZES.values()])


def in_order(trial: Trial, browser: Browser | None, with_java: bool) -> None:
    """Each step uses what the earlier ones have left."""
    administration.create(trial)
    records.through_rscctl(trial)
    administration.join(trial)
    failures.hold_keys(trial)
    failures.give_up(trial)
    administration.look(trial)
    if browser:
        console.open_pages(trial, browser)
    failures.redrive_and_purge(trial)
    records.through_python(trial)
    if with_java:
        java.run(trial)
    toolkit.structures(trial)
    toolkit.event_store(trial)
    administration.change(trial)


def table(columns: list[Seconds]) -> str:
    operations = list(dict.fromkeys(operation for operation, _ in columns[0]))
    lines = [f"| Operation | Interface | {', ms | '.join(SIZES)}, ms | Growth |", "|---|---|--:|--:|--:|--:|"]
    for row in sorted(columns[0], key=lambda row: operations.index(row[0])):
        times = [1000 * column[row] for column in columns]
        cells = [f"{ms:.1f}" if ms < 10 else f"{ms:,.0f}" for ms in times]
        lines.append(f"| {' | '.join([*row, *cells])} | {times[-1] / times[-2]:.1f} |")
    return "\n".join(lines)
