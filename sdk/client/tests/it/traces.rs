//! Trace context goes from a send to its handler, as spans if the client has a provider, and as plain fields if not.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use opentelemetry::Context;
use opentelemetry::trace::{FutureExt, SpanId, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use rsc::api::Create;
use rsc::{Client, Record, TRACEPARENT_FIELD, limits};
use rsc_testkit::eventually_some;

use crate::world::{Kind, World, in_time};

const FOREIGN: &str = "00-0123456789abcdef0123456789abcdef-00000000000000aa-01";

#[derive(Debug, Clone, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(spans);
        Ok(())
    }
}

impl Exported {
    async fn named(&self, name: &str, count: usize) -> Vec<SpanData> {
        let ended = async || {
            let spans = Vec::from_iter(self.0.lock().unwrap().iter().filter(|it| it.name == name).cloned());
            (spans.len() == count).then_some(spans)
        };
        eventually_some(&format!("{count} spans {name:?}"), ended).await
    }
}

fn attribute(span: &SpanData, name: &str) -> Option<String> {
    span.attributes.iter().find(|it| it.key.as_str() == name).map(|it| it.value.to_string())
}

fn id(span: &SpanData) -> SpanId {
    span.span_context.span_id()
}

fn links(span: &SpanData) -> Vec<SpanId> {
    span.links.iter().map(|link| link.span_context.span_id()).collect()
}

async fn start() -> (World, Client, SdkTracerProvider, Exported) {
    let (world, exported) = (World::with_orders(Kind::Standalone, 1).await, Exported::default());
    world.admin.create_group("orders", "billing", Create::default()).await.unwrap();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let client = world.builder(world.coordinators.url()).tracer_provider(&provider).connect().await.unwrap();
    (world, client, provider, exported)
}

#[tokio::test(flavor = "multi_thread")]
async fn one_trace_goes_from_a_request_through_each_attempt_to_what_the_handler_sends() {
    let (world, client, provider, exported) = start().await;
    world.admin.create_stream("invoices", Create::default()).await.unwrap();
    let request = Context::current_with_span(provider.tracer("shop").start("request"));
    let orders = client.producer("orders").await.unwrap();
    let receipt = orders.send("secret-key", "secret-payload").with_context(request.clone()).await.unwrap();

    let invoices = client.producer("invoices").await.unwrap();
    let pause = Duration::from_millis(1);
    let consumer =
        tokio::spawn(client.consumer("orders", "billing").retry_backoff(pause, pause).run(move |message| {
            let invoices = invoices.clone();
            async move {
                anyhow::ensure!(message.attempt() > 1, "the bank is closed");
                drop(invoices.enqueue(Record::new("invoice")).await?);
                Ok(())
            }
        }));
    let [failed, handled] = &exported.named("process orders", 2).await[..] else { unreachable!() };
    let (sent, created) =
        (&exported.named("send orders", 1).await[0], &exported.named("create invoices", 1).await[0]);
    consumer.abort();

    let root = request.span().span_context().clone();
    let parents = [sent, failed, handled, created].map(|it| (it.span_context.trace_id(), it.parent_span_id));
    assert_eq!(parents, [root.span_id(), id(sent), id(sent), id(handled)].map(|it| (root.trace_id(), it)));
    assert_eq!([&sent.span_kind, &handled.span_kind], [&SpanKind::Producer, &SpanKind::Consumer]);
    assert_eq!((&failed.status, &handled.status), (&Status::error("the bank is closed"), &Status::Unset));
    assert_eq!(links(handled), [id(sent)]);
    for (name, value) in [
        ("messaging.system", "rsc"),
        ("messaging.operation.type", "process"),
        ("messaging.destination.name", "orders"),
        ("messaging.consumer.group.name", "billing"),
        ("messaging.destination.partition.id", "0"),
        ("messaging.message.id", &receipt.id.to_string()),
    ] {
        assert_eq!(attribute(handled, name).as_deref(), Some(value), "{name}");
    }
    assert!(!format!("{:?}", exported.0.lock().unwrap()).contains("secret-"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_links_to_its_records_and_a_delivery_is_a_span_until_it_is_settled() {
    let (world, client, _provider, exported) = start().await;
    world.admin.create_group("orders", "audit", Create::default()).await.unwrap();
    let orders = client.producer("orders").await.unwrap();
    let with_context = |context: &'static str| Record::new("x").with_field(TRACEPARENT_FIELD, context);
    for record in [Record::new("x"), with_context(FOREIGN), with_context("nonsense")] {
        drop(orders.enqueue(record).await.unwrap());
    }
    orders.close().await.unwrap();
    let created = id(&exported.named("create orders", 1).await[0]);

    let consumer = tokio::spawn(client.consumer("orders", "billing").run_batch(async |_| anyhow::Ok(())));
    let size = |span: &SpanData| {
        attribute(span, "messaging.batch.message_count").map_or(0, |it| it.parse().unwrap())
    };
    let all_handled = async || {
        let batches = Vec::from_iter(exported.0.lock().unwrap().iter().filter(|it| size(it) > 0).cloned());
        (batches.iter().map(size).sum::<usize>() == 3).then_some(batches)
    };
    let batches = eventually_some("every record to be in a batch", all_handled).await;
    consumer.abort();
    assert!(batches.iter().all(|batch| batch.parent_span_id == SpanId::INVALID));
    assert_eq!(Vec::from_iter(batches.iter().flat_map(links)), [created, SpanId::from(0xaa)]);
    exported.0.lock().unwrap().clear();

    let mut deliveries = client.consumer("orders", "audit").parallelism(1).subscribe().await.unwrap();
    let delivery = in_time(deliveries.next()).await.unwrap().unwrap();
    let context = delivery.trace_context();
    assert!(exported.0.lock().unwrap().is_empty());
    delivery.retry("later");
    let span = &exported.named("process orders", 1).await[0];
    assert_eq!((id(span), span.parent_span_id), (context.span().span_context().span_id(), created));
    assert_eq!(span.status, Status::error("later"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_is_left_as_it_is_without_a_provider_with_a_context_of_its_own_or_at_a_limit() {
    let (world, client, provider, _) = start().await;
    let request = Context::current_with_span(provider.tracer("shop").start("request"));
    let own = Record::new("x").with_field(TRACEPARENT_FIELD, FOREIGN);
    let full = Record { key: None, fields: vec![("a".into(), "b".into()); limits::RECORD_FIELDS] };
    let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
    let cases =
        [(&world.client, Record::new("x")), (&world.client, own.clone()), (&client, own), (&client, full)];
    for (client, record) in cases {
        let orders = client.producer("orders").await.unwrap();
        orders.send_record(record.clone()).with_context(request.clone()).await.unwrap();
        let delivery = in_time(deliveries.next()).await.unwrap().unwrap();
        assert!(*delivery.record() == record && !delivery.trace_context().has_active_span());
        delivery.ack();
    }
    let refused = client.producer("orders").await.unwrap().send_record(Record::default()).await.unwrap_err();
    assert!(refused.to_string().contains("has no field"), "{refused}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_goes_through_a_stage_and_through_one_that_takes_batches() {
    let (world, client, _provider, exported) = start().await;
    for stream in ["invoices", "letters"] {
        world.admin.create_group(stream, "next", Create::default()).await.unwrap();
    }
    client.producer("orders").await.unwrap().send("ada", "5").await.unwrap();
    let billing = client.consumer("orders", "billing").output("invoices");
    let mailing = client.consumer("invoices", "next").output("letters");
    let consumers = [
        tokio::spawn(billing.run(async |order| order.emit("invoices", "ada", "5"))),
        tokio::spawn(
            mailing.run_batch(async |all| all.iter().try_for_each(|it| it.emit("letters", "ada", "5"))),
        ),
        tokio::spawn(client.consumer("letters", "next").run(async |_| anyhow::Ok(()))),
    ];
    let mut chain = Vec::new();
    for name in ["send orders", "process orders", "create invoices", "create letters", "process letters"] {
        chain.extend(exported.named(name, 1).await);
    }
    consumers.iter().for_each(|consumer| consumer.abort());
    for (parent, child) in chain.iter().zip(&chain[1..]) {
        let expected = (parent.span_context.trace_id(), id(parent));
        assert_eq!((child.span_context.trace_id(), child.parent_span_id), expected, "{}", child.name);
    }
}
