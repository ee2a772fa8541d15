"""What the client of every language must do."""

import signal
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pytest
import rsc
from drivers import PATIENCE, Driver, Event, decode, encode, payloads

Start = Callable[..., Driver]


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def fill(client: rsc.Client, *records: str) -> None:
    """Sends records whose first letter is their key."""
    with client.producer("orders") as orders:
        for record in records:
            orders.enqueue(record[0], record)


def test_any_bytes_arrive_whole_with_their_place(start: Start) -> None:
    producer, consumer = start(), start("handler")
    producer.send(b"\xff\x00", bytes(range(256)), fields={"größe": encode(b"\x80")})
    producer.send(None, b"")
    receipts = [producer.next("sent", lambda it, n=n: it["n"] == n) for n in (1, 2)]  # type: ignore[misc]
    first, second = consumer.handle(2)
    assert (decode(first["key"]), decode(first["payload"])) == (b"\xff\x00", bytes(range(256)))
    assert decode(first["fields"]["größe"]) == b"\x80"
    assert (second["key"], second["payload"], second["attempt"]) == (None, "", 1)
    assert [(it["shard"], it["id"]) for it in (first, second)] == [(it["shard"], it["id"]) for it in receipts]


@pytest.mark.parametrize(("mode", "parallelism"), [("handler", 8), ("batch", 1), ("manual", 8)])
def test_each_key_stays_in_order_through_a_reshard(
    start: Start, admin: rsc.Admin, mode: str, parallelism: int
) -> None:
    admin.update_stream("orders", format="packed")
    producer, consumer = start(), start(mode, parallelism=parallelism)
    for number in range(200):
        producer.send(f"key-{number % 10}", str(number))
        if number == 99:
            producer.next("sent", lambda it: it["n"] == 100)
            admin.scale("orders", 3, wait=True)
    assert producer.close() is None
    keys: dict[str, list[Event]] = {}
    for message in consumer.handle(200):
        keys.setdefault(message["key"], []).append(message)
    assert consumer.close() is None
    for messages in keys.values():
        numbers = [int(decode(it["payload"])) for it in messages]
        assert numbers == list(range(numbers[0] % 10, 200, 10))
        assert all(one["sequence"] < other["sequence"] for one, other in pairwise(messages))
        assert messages[0]["lease"]["fencing_token"] < messages[-1]["lease"]["fencing_token"]
    assert admin.lag("orders", "billing") == 0


def test_a_record_fails_until_its_limit_and_can_be_redriven(
    start: Start, rsc_client: rsc.Client, admin: rsc.Admin
) -> None:
    fill(rsc_client, "a1", "a2")
    consumer = start("handler", max_attempts=2)
    for attempt in (1, 2):
        call = consumer.next("handle")
        assert (payloads(call), call["messages"][0]["attempt"]) == (["a1"], attempt)
        consumer.answer(call, "fail", error="the bank is closed")
    call = consumer.next("handle")
    assert payloads(call) == ["a2"]
    consumer.answer(call, "dead_letter", error="no such customer")

    letters = until(lambda: len(found := admin.dead_letters("orders", "billing")) == 2 and found)
    assert "the bank is closed" in letters[0]["error"]
    assert letters[1]["error"] == "no such customer"
    admin.redrive("orders", "billing", [letters[0]["id"]])
    assert payloads(consumer.next("handle")) == ["a1"]


@pytest.mark.parametrize("mode", ["handler", "manual"])
def test_a_delayed_key_holds_up_only_itself(
    start: Start, rsc_client: rsc.Client, admin: rsc.Admin, mode: str
) -> None:
    admin.update_group("orders", "billing", order="key")
    fill(rsc_client, "a1", "a2", "b1")
    consumer = start(mode, parallelism=1)
    consumer.answer(consumer.next("handle"), "retry_after", delay_ms=3_600_000)
    assert [decode(it["payload"]) for it in consumer.handle(1)] == [b"b1"]
    until(lambda: [it for it in admin.held_keys("orders", "billing") if it["key"] == "a"])
    admin.retry_held_key("orders", "billing", "a")
    assert [decode(it["payload"]) for it in consumer.handle(2)] == [b"a1", b"a2"]


def test_a_handover_waits_for_the_record_in_hand_and_for_the_callback(
    start: Start, rsc_client: rsc.Client, admin: rsc.Admin
) -> None:
    fill(rsc_client, "a1", "a2", "a3")
    old = start("handler", held=["revoked"], member_id="old")
    in_hand = old.next("handle")
    new = start("handler", member_id="new")
    until(lambda: "new" in admin.group("orders", "billing")["currentAssignmentSummary"])
    old.process.send_signal(signal.SIGTERM)
    # Whatever it takes before it hears of the signal is acknowledged too.
    handled = 0
    while in_hand["event"] == "handle":
        old.answer(in_hand)
        handled += 1
        in_hand = until(lambda: old.history[-1] is not in_hand and old.history[-1])  # noqa: B023
    assert in_hand["event"] == "revoked"
    assert admin.lag("orders", "billing") == 3 - handled
    assert not new.history

    old.answer(in_hand)
    assert old.ended() is None
    fill(rsc_client, "a4")
    first = new.next("handle")
    assert payloads(first) == [f"a{handled + 1}"]
    assert first["messages"][0]["lease"]["fencing_token"] > in_hand["lease"]["fencing_token"]


def test_a_deposed_owner_hears_of_its_loss_and_cannot_commit(
    start: Start, rsc_client: rsc.Client, admin: rsc.Admin
) -> None:
    fill(rsc_client, "a1")
    consumer = start("manual", member_id="one")
    stale = consumer.next("handle")
    admin.evict("orders", "billing", "one")
    assert consumer.next("lost")["lease"] == stale["messages"][0]["lease"]
    consumer.answer(stale, "commit")
    assert consumer.next("committed")["error"]["kind"] == "NotCommitted"

    again = consumer.next("handle")
    assert payloads(again) == ["a1"]
    consumer.answer(again, "commit")
    assert consumer.next("committed")["error"] is None
    assert admin.lag("orders", "billing") == 0


def test_a_hung_handler_gives_its_shard_to_another_member(start: Start, rsc_client: rsc.Client) -> None:
    fill(rsc_client, "a1")
    hung = start("handler", processing_timeout_ms=500)
    hung.next("handle")
    other = start("handler")
    assert [decode(it["payload"]) for it in other.handle(1)] == [b"a1"]


def test_a_failed_callback_has_the_shard_granted_anew(start: Start, rsc_client: rsc.Client) -> None:
    fill(rsc_client, "a1")
    consumer = start("handler", held=["assigned"])
    consumer.answer(first := consumer.next("assigned"), "fail", error="no database")
    assert consumer.next("lost")["lease"] == first["lease"]
    consumer.answer(second := consumer.next("assigned"))
    assert consumer.next("handle")["messages"][0]["lease"] == second["lease"] != first["lease"]


@pytest.mark.parametrize("mode", ["handler", "batch", "manual"])
def test_a_stage_stores_only_the_outputs_of_the_attempt_that_succeeded(
    start: Start, rsc_client: rsc.Client, admin: rsc.Admin, mode: str
) -> None:
    def emit(*texts: str) -> list[Event]:
        return [{"stream": "bills", "key": encode("a"), "payload": encode(text)} for text in texts]

    admin.create_stream("bills", 2)
    fill(rsc_client, "a1")
    stage = start(mode, outputs=["bills"])
    stage.answer(stage.next("handle"), "fail", error="once", emit=emit("failed"))
    stage.answer(stage.next("handle"), emit=emit("first", "second"))
    until(lambda: admin.lag("orders", "billing") == 0)
    assert stage.close() is None
    assert [record.payload for record in rsc_client.peek("bills")] == [b"first", b"second"]


def test_a_named_producer_stores_only_what_is_missing(start: Start, rsc_client: rsc.Client) -> None:
    def run(*records: str) -> Driver:
        producer = start(name="import")
        for record in records:
            producer.send("a", record)
        return producer

    killed = run("a1", "a2")
    killed.next("sent", lambda it: it["n"] == 2)
    killed.kill()
    again = run("a1", "a2", "a3")
    assert again.close() is None
    other = run("a1", "other", "a3")
    assert other.next("started")["stored_through"] == 3
    assert (other.close() or {}).get("kind") == "Conflict"
    assert [record.payload for record in rsc_client.peek("orders")] == [b"a1", b"a2", b"a3"]


def test_errors_have_their_kinds(start: Start, admin: rsc.Admin) -> None:
    def kind(driver: Driver) -> str | None:
        return (driver.ended() or {}).get("kind")

    producer, older = start(), start("handler", member_id="twin")
    assert kind(start("batch", parallelism=2)) == "Config"
    assert kind(start(stream="absent")) == "NotFound"
    older.next("assigned")
    start("handler", member_id="twin")
    assert kind(older) == "Superseded"
    producer.send("a", bytes(9 << 20))
    assert producer.next("sent")["error"]["kind"] == "NotStored"
