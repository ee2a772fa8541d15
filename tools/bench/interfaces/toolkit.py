"""The toolkit and the event store."""

import json
import threading

from records import assert_same
from rsc.event_store import Event, Recorded
from trial import Trial
from world import PATIENCE_S

EVENTS_IN_COMMIT = 10


def structures(trial: Trial) -> None:
    toolkit = trial.client.toolkit("bench")
    values = {f"k{number}": json.loads(it) for number, (_, it) in enumerate(trial.records(trial.size.calls))}

    events = toolkit.events("topic")
    feed, sent = events.subscribe(), [json.loads(it) for _, it in trial.records(trial.size.events)]
    with trial.timing("Publish and receive all events", "Python"):
        for value in sent:
            events.enqueue("seen", value)
        events.flush()
        received = [feed.poll(PATIENCE_S) for _ in sent]
    assert [event and event.json() for event in received] == sent

    requests = toolkit.requests("echo")
    with requests.serve(lambda request: request), trial.timing("Calls: request", "Python"):
        assert all(requests.one(value) == value for value in values.values())

    shared = toolkit.map("map")
    with trial.timing("Calls: insert into a map", "Python"):
        assert all(shared.insert(key, value) for key, value in values.items())
    with trial.timing("Load that map", "Python"):
        assert trial.client.toolkit("bench").map("map").snapshot() == values

    cache = toolkit.cache("cache", 3600)
    with trial.timing("Calls: load into a cache", "Python"):
        assert all(cache.get_or_load(key, value.copy) == value for key, value in values.items())
    with trial.timing("Calls: read the cache", "Python"):
        assert all(cache.get(key) == value for key, value in values.items())


def event_store(trial: Trial) -> None:
    records = trial.records(trial.size.events)
    for category in ["written", "imported"]:
        trial.client.admin.create_category(category, 4, allow_no_aof=True)
    with trial.client.event_store("written") as store:
        with trial.timing(f"Append all events, {EVENTS_IN_COMMIT} at a time", "Python"):
            for start in range(0, len(records), EVENTS_IN_COMMIT):
                commit = records[start : start + EVENTS_IN_COMMIT]
                store.append(commit[0][0], [Event("Seen", it) for _, it in commit], expected="any")
        aggregate = records[0][0]
        version = store.version(aggregate)
        assert len(trial.read("Read an aggregate", "Python", lambda: store.read(aggregate))) == version
        lines = trial.read(
            "Read an aggregate", "rscctl", lambda: trial.rscctl("category read written", aggregate)
        )
        assert len(lines.splitlines()) == version

    file = trial.directory / "export.jsonl"
    with trial.timing("Export all events", "rscctl"):
        trial.rscctl("category export written", file)
    with trial.timing("Import all events", "rscctl"):
        trial.rscctl("category import imported", file)

    with trial.client.event_store("imported") as store:
        projection, payloads = store.subscribe("view"), []

        def project(event: Recorded) -> None:
            payloads.append(event.payload.decode())
            if len(payloads) == len(records):
                projection.stop()

        give_up = threading.Timer(PATIENCE_S, projection.stop)
        give_up.daemon = True
        give_up.start()
        with trial.timing("Project all events", "Python"):
            projection.run(project)
        give_up.cancel()
    assert_same(payloads, records)
