"""The decorator form, models, Prometheus, OpenTelemetry, and messages built by hand."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import prometheus_client
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import on_asyncio

import rsc
import rsc.opentelemetry
import rsc.prometheus
from rsc import testing
from rsc.testing import Outcome


@dataclass
class Order:
    cents: int


class Model(pydantic.BaseModel):
    cents: pydantic.PositiveInt


def test_listeners_get_their_types_and_a_misfit_becomes_a_dead_letter(client: rsc.Client) -> None:
    client.admin.create_group("orders", "audit")
    with client.producer("orders") as orders:
        for payload in (rsc.to_json(Order(1)), '{"cents": "a secret"}', rsc.to_json(Model(cents=2))):
            orders.enqueue("a", payload)
    client.admin.create_stream("bills", 1)
    app, singly, batched = rsc.App(), list[object](), list[Model]()

    @app.listener("orders", "billing", to="bills")
    async def charge(order: Order, message: rsc.Message) -> Order:
        singly.append((order, message.key))
        return Order(-order.cents)

    @app.listener("orders", "audit", batch=True)
    def audit(orders: list[Model]) -> None:
        batched.extend(orders)

    async def run(client: rsc.AsyncClient) -> None:
        async with app.running(client):
            while [await client.admin.lag("orders", group) for group in ("billing", "audit")] != [0, 0]:
                await asyncio.sleep(0.02)

    on_asyncio(run)
    assert (singly, batched) == ([(Order(1), b"a"), (Order(2), b"a")], [Model(cents=1), Model(cents=2)])
    assert [(it.key, it.json(Order)) for it in client.peek("bills")] == [(b"a", Order(-1)), (b"a", Order(-2))]
    for group, model in (("billing", "Order"), ("audit", "Model")):
        (letter,) = client.admin.dead_letters("orders", group)
        assert letter["error"] == f"the payload is no {model}: cents: int_parsing"


def test_an_app_ends_with_the_error_of_any_listener(client: rsc.Client) -> None:
    app = rsc.App()
    app.listener(
        "orders", "billing", on_assigned=lambda _: client.admin.delete_group("orders", "billing", force=True)
    )(lambda message: None)
    with pytest.raises(rsc.NotFoundError):
        on_asyncio(app.serve)


@pytest.fixture
def spans() -> Iterator[InMemorySpanExporter]:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    rsc.opentelemetry.instrument(provider)
    yield exporter
    rsc.opentelemetry.uninstrument()


def test_a_trace_and_the_metrics_follow_a_record(rsc_client: rsc.Client, spans: InMemorySpanExporter) -> None:
    rsc_client.admin.create_stream("observed", 1)
    rsc_client.admin.create_group("observed", "billing")
    registry = prometheus_client.CollectorRegistry()
    registry.register(rsc.prometheus.Collector())
    with rsc_client.producer("observed") as producer:
        receipt = producer.send("a", "traced")
    consumer = rsc_client.consumer("observed", "billing")
    consumer.run(lambda _: consumer.stop())

    send, process = spans.get_finished_spans()
    assert (send.name, process.name) == ("send observed", "process observed")
    assert process.parent
    assert process.attributes
    assert (process.parent.span_id, process.attributes["messaging.message.id"]) == (
        send.context.span_id,
        receipt.id,
    )
    scraped = prometheus_client.generate_latest(registry).decode().splitlines()
    assert 'rsc_consumer_acknowledged_records_total{group="billing",stream="observed"} 1.0' in scraped
    assert 'rsc_producer_batch_duration_seconds_bucket{le="3600.0",stream="observed"} 1.0' in scraped


@pytest.mark.usefixtures("spans")
def test_a_record_at_a_limit_is_sent_without_its_trace_context(client: rsc.Client) -> None:
    largest = bytes((8 << 20) - len("k") - len("payload"))
    most = {f"field-{number}": "" for number in range(1023)}
    with client.producer("orders") as producer:
        producer.send("k", largest)
        producer.enqueue("k", "", fields=most)
        producer.send("k", "small")
    with client.named_producer("orders", "import") as named:
        named.send(1, "k", "", fields=most)
    assert ["traceparent" in it.fields for it in client.peek("orders")] == [False, False, True, False]

    stage = testing.run(lambda it: it.emit("next", "k", largest), testing.message("", outputs=["next"]))
    assert (stage.error, [output.fields for output in stage.outputs]) == (None, [{}])


def test_outputs_and_forwarded_records_keep_their_traces(
    client: rsc.Client, spans: InMemorySpanExporter
) -> None:
    def copy(messages: list[rsc.Message]) -> None:
        for message in messages:
            message.emit("next", message.key, message.payload)

    parents = [f"00-{number:032x}-{number:016x}-01" for number in (1, 2)]
    batch = [testing.message("", fields={"traceparent": it}, outputs=["next"]) for it in parents]
    outputs = [outcome.outputs[0] for outcome in testing.run(copy, batch)]
    assert [int(output.fields["traceparent"].split(b"-")[1], 16) for output in outputs] == [1, 2]

    spans.clear()
    with client.producer("orders") as producer:
        producer.enqueue("k", "", fields={"traceparent": parents[0]})
        producer.send("k", "", fields={b"traceparent": parents[1].encode()})
    [send] = spans.get_finished_spans()
    assert (send.kind.name, [link.context.span_id for link in send.links]) == ("CLIENT", [2])


def test_both_test_runners_refuse_a_handler_whose_work_never_runs() -> None:
    async def lazy(message: rsc.Message) -> object:
        return (byte for byte in message.payload)

    with pytest.raises(TypeError, match="nothing would run"):
        testing.run(lambda it: (byte for byte in it.payload), testing.message(""))
    with pytest.raises(TypeError, match="nothing would run"):
        asyncio.run(testing.run_async(lazy, testing.message("")))


def test_a_handler_runs_on_messages_built_by_hand() -> None:
    def charge(message: rsc.Message) -> None:
        if message.attempt > 2:
            message.dead_letter(f"{message.key!r} failed too often")
        elif message.json(Order).cents == 0:
            message.retry_after(timedelta(minutes=1))

    async def check(messages: list[rsc.Message]) -> None:
        assert messages[0].sequence > messages[1].sequence

    assert testing.run(charge, testing.message('{"cents": 5}')) == Outcome("acknowledged")
    assert testing.run(charge, testing.message('{"cents": 0}')) == Outcome(
        "retry_after", delay=timedelta(minutes=1)
    )
    assert testing.run(charge, testing.message("{}")) == Outcome(
        "retry", "PayloadError: the payload is no Order: cents: missing"
    )
    assert testing.run(charge, testing.message("", key="a", attempt=3)) == Outcome(
        "dead_letter", "b'a' failed too often"
    )
    stage = testing.run(
        lambda it: it.emit("bills", None, "1", fields={"a": "b"}), testing.message("", outputs=["bills"])
    )
    assert stage.outputs == [testing.Output("bills", None, b"1", {"a": b"b"})]
    with pytest.raises(AssertionError):
        asyncio.run(testing.run_async(check, [testing.message(""), testing.message("")]))
    with pytest.raises(ValueError, match="no id"):
        testing.message("", id="no id")
