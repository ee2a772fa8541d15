//! Drives the bindings as a host with threads does. The Python package's tests cover the rest.

use std::task::Poll;
use std::time::Duration;

use rsc::Record;
use rsc_bindings::options::parse;
use rsc_bindings::{
    Call, Client, Completion, Completions, Consumer, Event, GrantChange, Kind, Next, Worker, block_on,
};
use rsc_testkit::{Coordinators, Redis};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(60);

fn ready<T>(poll: Poll<T>) -> T {
    let Poll::Ready(value) = poll else { panic!("it hangs") };
    value
}

fn wait<T: Send + 'static>(mut call: Call<T>) -> T {
    ready(call.wait(PATIENCE)).unwrap()
}

fn options<T: serde::de::DeserializeOwned>(value: Value) -> T {
    parse(&value.to_string()).unwrap()
}

/// Runs `test` on a plain thread, with the group `billing` of the stream `orders`, which has one shard.
async fn with_client(test: impl FnOnce(Client) + Send + 'static) {
    let redis = Redis::builder().start().await.unwrap();
    let nodes = Coordinators::start(1, &redis.url()).await.unwrap();
    let connect = options(json!({ "url": nodes.url(), "token": nodes.token(), "redis": redis.url() }));
    let run = move || {
        let client = wait(Client::connect(connect));
        wait(client.admin(
            "create_group",
            r#"{"stream":"orders","group":"billing","body":{"initialShardCount":1}}"#,
        ));
        test(client);
    };
    tokio::task::spawn_blocking(run).await.unwrap();
}

fn take(worker: &mut Worker) -> u32 {
    assert!(matches!(ready(block_on(PATIENCE, |waker| worker.poll_next(waker))), Ok(Next::Records)));
    worker.records()[0].json().unwrap()
}

fn next_change(consumer: &Consumer) -> GrantChange {
    match ready(block_on(PATIENCE, |waker| consumer.poll_event(waker))) {
        Ok(Some(Event::Grant(change, ..))) => change,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn sends_complete_in_batches_and_a_stop_waits_only_for_the_record_in_hand() {
    with_client(|client| {
        let (completions, mut receipts) = (std::sync::Arc::<Completions>::default(), Vec::new());
        let producer =
            wait(client.producer_into(options(json!({ "stream": "orders" })), completions.clone()));
        for number in 0..100 {
            wait(producer.enqueue_with_ticket(Record::new(number.to_string()).with_key("a"), number));
        }
        wait(producer.flush());
        for completion in ready(completions.poll(std::task::Waker::noop())) {
            let Completion::Sends(sends) = completion else { panic!("{completion:?}") };
            receipts.extend(sends);
        }
        assert!(receipts.is_sorted_by_key(|(_, receipt)| receipt.as_ref().unwrap().id));
        assert!(receipts.iter().map(|(number, _)| *number).eq(0..100));

        for expected in 0..2 {
            let consumer = wait(client.consumer(options(json!({ "stream": "orders", "group": "billing" }))));
            let mut worker = consumer.worker(false).unwrap();
            assert_eq!(take(&mut worker), expected);
            consumer.stop();
            worker.settle(Ok(())).unwrap();
            wait(consumer.ended());
        }
        wait(client.close());
        assert_eq!(ready(client.admin("streams", "{}").wait(PATIENCE)).unwrap_err().kind, Kind::Closed);
    })
    .await;
}

#[tokio::test]
async fn a_hung_host_leaves_its_group_and_joins_again_when_it_asks() {
    with_client(|client| {
        let producer = wait(client.producer(options(json!({ "stream": "orders" }))));
        wait(producer.send(Record::new("7")));
        let consumer = wait(client.consumer(options(
            json!({ "stream": "orders", "group": "billing", "processing_timeout_ms": 1000, "events": ["lost"] }),
        )));
        let mut worker = consumer.worker(false).unwrap();
        assert_eq!(take(&mut worker), 7);
        let token = worker.records()[0].fencing_token();

        assert_eq!(next_change(&consumer), GrantChange::Lost);
        assert_eq!(consumer.lost_workers().unwrap(), [worker.id()]);
        worker.settle(Ok(())).unwrap();
        assert_eq!(take(&mut worker), 7, "the late acknowledgement does not count");
        assert!(worker.records()[0].fencing_token() > token);
        let logs = client.process().logs().take();
        assert!(logs.iter().any(|it| it.logger == "rsc.consumer" && it.message.contains("processing timeout")));
    })
    .await;
}
