"""Sending, finding and handling records."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import rsc
from trial import Trial
from world import PATIENCE_S


def handle(
    trial: Trial, stream: str, count: int, act: Callable[[rsc.Message], object], **options: Any
) -> list[str]:
    """Has a new member of the group `g` handle so many records and leave, and returns their payloads."""
    payloads, done = [], threading.Event()

    def handler(message: rsc.Message) -> None:
        act(message)
        payloads.append(message.payload.decode())
        if len(payloads) >= count:
            done.set()

    with trial.client.consumer(stream, "g", **options).start(handler):
        assert done.wait(PATIENCE_S), f"{len(payloads)} of {count} records of {stream} came"
    return payloads


def assert_same(payloads: list[str], records: list[tuple[str, str]]) -> None:
    assert sorted(payloads) == sorted(payload for _, payload in records), "other records came than were sent"


def printed(output: str) -> list[str]:
    return [json.loads(line)["fields"]["payload"] for line in output.splitlines()]


def through_rscctl(trial: Trial) -> None:
    size, admin = trial.size, trial.client.admin
    records = trial.records(size.records)
    file, keyed = trial.write("records.jsonl", [it for _, it in records]), f"--key-field {trial.key_field}"
    with trial.timing("Produce all records", "rscctl"):
        trial.rscctl(f"produce main {keyed}", file)
    with trial.timing("Consume all records", "rscctl"):
        output = trial.rscctl(f"consume main --group g0 --max {size.records}")
    assert_same(printed(output), records)
    with trial.timing("Peek at all records", "rscctl"):
        output = trial.rscctl("stream peek main")
    assert_same(printed(output), records)

    key = records[0][0]
    of_key = [record for record in records if record[0] == key]
    output = trial.read("Peek at one key", "rscctl", lambda: trial.rscctl("stream peek main --key", key))
    assert_same(printed(output), of_key)
    newest = "/monitoring/streams/main/messages?limit=25"
    assert (
        len(trial.read("Newest 25 records", "HTTP", lambda: trial.cluster.api("GET", newest))["records"])
        == 25
    )

    for stream in ["named", "copied"]:
        trial.fill(stream, [])
    for operation in ["Produce under a name", "Produce again under that name"]:
        with trial.timing(operation, "rscctl"):
            trial.rscctl(f"produce named --name import {keyed}", file)
        assert admin.lag("named", "g") == size.records
    with trial.timing("Copy all records in a stage", "rscctl"):
        trial.rscctl(f"consume named --group g --to copied --max {size.records}")
    assert admin.lag("copied", "g") == size.records
    to_handlers(trial)


def to_handlers(trial: Trial) -> None:
    records, bodies = trial.records(trial.size.calls), []
    for stream in ["posted", "executed"]:
        trial.fill(stream, records)

    class Endpoint(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with trial.timing("Calls: post a record", "rscctl"):
            trial.rscctl(f"consume posted --group g --idle-exit 1ms --post {url}")
        server.shutdown()
    assert_same(bodies, records)
    with trial.timing("Calls: run a command for a record", "rscctl"):
        trial.rscctl("consume executed --group g --idle-exit 1ms --exec true")
    assert trial.client.admin.lag("executed", "g") == 0


def through_python(trial: Trial) -> None:
    records, client = trial.records(trial.size.records), trial.client
    with trial.timing("Peek at all records", "Python"):
        payloads = [record.payload.decode() for record in client.peek("main")]
    assert_same(payloads, records)

    trial.fill("python-named", [])
    trial.fill("python-copied", [], order="key")
    for operation in ["Produce under a name", "Produce again under that name"]:
        with trial.timing(operation, "Python"), client.named_producer("python-named", "import") as run:
            for number, (key, payload) in enumerate(records, 1):
                run.enqueue(number, key, payload)
    assert run.skipped == len(records)

    def copy(message: rsc.Message) -> None:
        message.emit("python-copied", message.key, message.payload)

    with trial.timing("Copy all records in a stage", "Python"):
        handle(trial, "python-named", len(records), copy, outputs=["python-copied"])
    with trial.timing("Handle all records in key order", "Python"):
        payloads = handle(trial, "python-copied", len(records), lambda _: None)
    assert_same(payloads, records)
