"""Holds a live cluster to its OpenAPI description: no 5xx, and no reply off the schema."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema_rs
import pytest
from world import REFUSES_POISON, Cluster, until

HERE = Path(__file__).parent
DESCRIPTION = json.loads((HERE.parents[3] / "docs/openapi.json").read_text())
SEED, EXAMPLES = os.environ.get("SEED", "1"), os.environ.get("EXAMPLES", "3")
PHASES = os.environ.get("PHASES", "examples,fuzzing")
# Every request goes straight to the cluster that is started here.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "*"


@pytest.fixture(scope="module")
def cluster():
    """With the stream and group that the examples name, a stuck member, a dead letter and a reshard."""
    started = Cluster()
    try:
        started.group("orders", "billing", shards=4)
        started.produce("orders", [b"\xff\x00", b"poison 1"])
        started.produce("orders", [{"key": str(key), "is": "poison"} for key in range(20)])
        started.consume("orders", "billing", "worker-1", REFUSES_POISON)
        group = "/streams/orders/groups/billing"
        obstacles = until("a stuck record", lambda: stuck(started.api("GET", f"/monitoring{group}/shards")))
        shard, record = obstacles[0]["shards"][0], obstacles[0]["record"]["recordId"]
        started.api("POST", f"{group}/skip", shardIndex=shard, recordId=record)
        started.api("POST", "/streams/orders/scale", targetShardCount=5)
        yield started
    finally:
        started.stop()


def stuck(detail):
    return [it for it in detail["group"]["obstacles"] if it["kind"] == "STUCK_RECORD"]


def schemathesis(cluster, directory, settings, *arguments):
    assert urlsplit(cluster.url).hostname == "127.0.0.1"
    config = directory / "schemathesis.toml"
    config.write_text((HERE / config.name).read_text().replace("[parameters]", f"[parameters]\n{settings}"))
    command = [Path(sys.executable).with_name("st"), "--config-file", config, "run"]
    command += [f"{cluster.url}/v3/api-docs", "--url", cluster.url]
    command += ["--seed", SEED, "--max-examples", EXAMPLES, "--phases", PHASES]
    subprocess.run([*command, *arguments], env=cluster.env, cwd=directory, check=True)


def test_reads_of_a_busy_group(cluster, tmp_path):
    names = '"path.streamPrefix" = "orders"\n"path.consumerGroup" = "billing"'
    schemathesis(cluster, tmp_path, names, "--include-method", "GET")


def test_changes(cluster, tmp_path):
    # An operation that takes a node's address makes the leader call it, so none may get a made-up one.
    operations = [it for path in DESCRIPTION["paths"].values() for it in path.values()]
    dialling = [it["operationId"] for it in operations if "NodeAddress" in str(it.get("requestBody"))]
    assert {"addNode", "replaceNode"} <= set(dialling)
    excluded = [f"--exclude-operation-id={name}" for name in dialling]
    # It would end the run's own token.
    excluded.append("--exclude-operation-id=rotateTokenKey")
    schemathesis(cluster, tmp_path, "", "--exclude-method", "GET", *excluded)


def examples(part, place):
    if isinstance(part, dict) and "example" in part and "schema" in part:
        yield place, part
    elif isinstance(part, dict | list):
        for name, inner in part.items() if isinstance(part, dict) else enumerate(part):
            yield from examples(inner, f"{place} {name}")


def test_every_example_fits_its_schema():
    found, faults = list(examples(DESCRIPTION, "")), set()
    for place, part in found:
        validator = jsonschema_rs.validator_for(part["schema"] | {"components": DESCRIPTION["components"]})
        faults |= {
            f"{place} {it.instance_path}: {it.message}" for it in validator.iter_errors(part["example"])
        }
    assert len(found) > 100
    assert not faults, "\n".join(sorted(faults))
