"""Runs Features.java, with the jars that tools/setup/java-bench has installed."""

import os
from pathlib import Path

from trial import Trial

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
JARS = CACHE / "redis-stream-coordinator/java-bench"


def run(trial: Trial) -> None:
    assert JARS.exists(), "run tools/setup/java-bench first, or pass `--without java`"
    trial.fill("java-named", [])
    trial.fill("java-copied", [], order="key")
    file = trial.write("keyed.txt", [line for record in trial.records(trial.size.records) for line in record])
    library, source = trial.programs / "librsc_java.so", Path(__file__).with_name("Features.java")
    for line in trial.run("java", f"-Drsc.library={library}", "-cp", JARS / "*", source, file).splitlines():
        operation, seconds = line.split("\t")
        trial.seconds[operation, "Java"] = float(seconds)
