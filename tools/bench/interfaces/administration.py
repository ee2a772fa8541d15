"""Creating, looking at and changing streams, groups and users, and the backup."""

import os
import signal
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any

from trial import Trial
from world import PATIENCE_S, until

MAIN = "/streams/main"


def create(trial: Trial) -> None:
    size, api, admin = trial.size, trial.cluster.api, trial.client.admin
    group = '[[stream.group]]\nname = "{}"'.format
    lines = [f'[[stream]]\nname = "main"\nshards = {size.shards}']
    lines += [group(f"g{number}") for number in range(size.groups)]
    for number in range(size.streams):
        lines += [f'[[stream]]\nname = "s{number}"\nshards = 4', group("a"), group("b")]
    file = trial.write("streams.toml", lines)
    with trial.timing("Apply a file of all streams", "rscctl"):
        trial.rscctl("apply", file)
    # It fails if anything differs.
    trial.read("Check that file", "rscctl", lambda: trial.rscctl("apply --check", file))

    with trial.timing("Create a stream", "rscctl"):
        trial.rscctl(f"stream create by-rscctl --shards {size.shards}")
    with trial.timing("Create a stream", "HTTP"):
        api("POST", "/streams/by-http", initialShardCount=size.shards)
    with trial.timing("Create a stream", "Python"):
        admin.create_stream("by-python", size.shards)
    assert {admin.stream(f"by-{it}")["shardCount"] for it in ["rscctl", "http", "python"]} == {size.shards}
    with trial.timing("Delete a stream", "rscctl"):
        trial.rscctl("stream delete by-rscctl --yes")
    with trial.timing("Delete a stream", "HTTP"):
        api("DELETE", "/streams/by-http")
    with trial.timing("Delete a stream", "Python"):
        admin.delete_stream("by-python")
    assert len(admin.streams()) == size.streams + 1

    with trial.timing("Add all users", "HTTP"):
        for number in range(size.users):
            api("POST", f"/users/u{number}", password="secret", roles=[f"READ:s{number}"])
    with trial.timing("Sign in", "HTTP"):
        assert api("POST", "/auth/login", username="u0", password="secret")["accessToken"]


def join(trial: Trial) -> None:
    """Starts the members of the group `live`, which stay until the client closes."""
    size, admin = trial.size, trial.client.admin
    admin.create_group("main", "live", start_from="latest")

    def is_settled() -> bool:
        group = admin.group("main", "live")
        return bool(group["state"] == "STABLE" and len(group["currentAssignmentSummary"]) == size.members)

    with trial.timing("Start all members, until stable", "Python"):
        for number in range(size.members):
            trial.client.consumer("main", "live", member_id=f"m{number}").start(lambda _: None)
        until("a stable group", is_settled)


def look(trial: Trial) -> None:
    size, admin, ctl = trial.size, trial.client.admin, trial.rscctl_json
    get = partial(trial.cluster.api, "GET")
    streams = [stream["streamPrefix"] for stream in admin.streams()]
    groups = sum(len(admin.groups(stream)) for stream in streams)

    def each(operation: str, expected: object, **calls: Callable[[], Any]) -> None:
        for interface, call in calls.items():
            found = trial.read(operation, interface, call)
            assert found == expected, f"{operation} through {interface}: {found}, not {expected}"

    each(
        "List streams",
        len(streams),
        rscctl=lambda: len(ctl("stream list")["streams"]),
        HTTP=lambda: len(get("/streams")["streams"]),
        Python=lambda: len(admin.streams()),
    )
    each("List all groups", groups, rscctl=lambda: len(ctl("group list")["groups"]))
    each(
        "List users",
        size.users + 1,
        rscctl=lambda: len(ctl("user list")),
        HTTP=lambda: len(get("/users")["users"]),
    )
    each(
        "Describe a stream",
        size.shards,
        rscctl=lambda: len(ctl("stream describe main")["shards"]),
        HTTP=lambda: len(get(f"{MAIN}/shards")["shards"]),
    )
    admin.seek("main", "g0", "earliest")
    each(
        "Describe a group, with its lag",
        size.records,
        rscctl=lambda: ctl("group describe main g0")["totalLag"],
        HTTP=lambda: get(f"{MAIN}/groups/g0/shards")["totalLag"],
        Python=lambda: admin.lag("main", "g0"),
    )
    each(
        "Overview",
        len(streams),
        rscctl=lambda: len(ctl("top --once")["streams"]),
        HTTP=lambda: len(get("/monitoring/overview")["streams"]),
    )
    each("Metrics", True, HTTP=lambda: f'"s{size.streams - 1}"' in metrics(trial))
    each("Doctor", 0, rscctl=lambda: ctl("doctor")["problems"])


def metrics(trial: Trial) -> str:
    """Only the leader has those of streams."""
    cluster = trial.cluster.api("GET", "/cluster")
    url = next(node["url"] for node in cluster["nodes"] if node["nodeId"] == cluster["leaderId"])
    headers = {"Authorization": f"Bearer {trial.cluster.token}"}
    request = urllib.request.Request(f"{url}/actuator/prometheus", headers=headers)
    with urllib.request.urlopen(request, timeout=PATIENCE_S) as reply:
        return str(reply.read().decode())


def change(trial: Trial) -> None:
    size, api, admin = trial.size, trial.cluster.api, trial.client.admin
    seeks: list[tuple[str, Callable[[], object], int]] = [
        ("rscctl", lambda: trial.rscctl("group seek main g0 --latest --yes"), 0),
        ("HTTP", lambda: api("POST", f"{MAIN}/groups/g0/seek", to="EARLIEST"), size.records),
        ("Python", lambda: admin.seek("main", "g0", "latest"), 0),
    ]
    for interface, seek, lag in seeks:
        with trial.timing("Seek", interface):
            seek()
        assert admin.lag("main", "g0") == lag

    with trial.timing("Double the shards, until members move", "rscctl"):
        trial.rscctl(f"stream scale main --shards {2 * size.shards} --wait")
    assert admin.group("main", "live")["generation"] == admin.stream("main")["generation"]
    assert admin.stream("main")["shardCount"] == 2 * size.shards

    with trial.timing("Back up", "rscctl"):
        trial.rscctl("cluster backup", trial.directory / "backup.json")


def restore(trial: Trial) -> None:
    """Ends the coordinators first, as a restore requires."""
    streams = len(trial.cluster.api("GET", "/streams")["streams"])
    for name, pid in trial.cluster.pids.items():
        if name != "Redis":
            os.kill(pid, signal.SIGKILL)
    data, backup = trial.directory / "restored", trial.directory / "backup.json"
    settings = [
        "--data-dir",
        data,
        "--admin-password-file",
        trial.write("password", [trial.cluster.password]),
    ]
    with trial.timing("Restore", "rsc-coordinator"):
        said = trial.run(trial.programs / "rsc-coordinator", "restore", backup, *settings)
    assert f"Streams restored: {streams}." in said, said
