"""Times what users call, through each interface, in a small, a usual and a ten times larger cluster.

Run it as `$(tools/setup/python)/python -B tools/bench/interfaces`. Every result is checked.
"""

import argparse
import json
import logging
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/interfaces", description=__doc__)
    parser.add_argument(
        "--programs",
        type=Path,
        default=ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "dist",
        help="the directory of rscctl, rsc-coordinator, librsc_python.so and librsc_java.so",
    )
    parser.add_argument("--records", type=Path, help="a file of JSON objects, one on each line")
    parser.add_argument("--key-field", default="origin", help="the field that is a record's key")
    parser.add_argument("--without", choices=["console", "java"], action="append", default=[])
    given = parser.parse_args()
    needed = ["rscctl", "rsc-coordinator", "librsc_python.so"]
    for name in needed + ["librsc_java.so"] * ("java" not in given.without):
        if not (given.programs / name).exists():
            parser.error(f"{given.programs / name} is missing; give --programs")
    return given


def read_records(file: Path | None, key_field: str) -> list[tuple[str, str]]:
    """Keys and payloads. Generated keys are skewed, as real ones are."""
    if file:
        lines = [line for line in file.read_text().splitlines() if line.strip()]
    else:
        draw = random.Random(1)
        keys = (f"k{int(draw.expovariate(1 / 50))}" for _ in range(20_000))
        lines = [json.dumps({key_field: key, "note": draw.randbytes(30).hex()}) for key in keys]
    return [(str(json.loads(line)[key_field]), line) for line in lines]


def main() -> None:
    given = arguments()
    # The SDK would warn of the dead letters that are made on purpose.
    logging.getLogger("rsc").setLevel(logging.ERROR)
    records, programs = read_records(given.records, given.key_field), given.programs.resolve()
    with tempfile.TemporaryDirectory(prefix="rsc-interfaces-") as scratch:
        package = Path(scratch, "rsc")
        shutil.copytree(ROOT / "sdk/python/rsc", package, ignore=shutil.ignore_patterns("*.so"))
        (package / "_native.abi3.so").symlink_to(programs / "librsc_python.so")
        sys.path += [scratch, str(ROOT / "coordinator/server/tests/console")]
        os.environ["RSCCTL"] = str(programs / "rscctl")

        # It imports that package, and the helpers of the console's tests, which read that variable.
        import suite

        print(suite.run(programs, records, given.key_field, given.without))


main()
