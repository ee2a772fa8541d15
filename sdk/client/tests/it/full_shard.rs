//! A producer with one shard that takes no records.

use futures_util::FutureExt;
use rsc::Record;
use rsc::api::Create;

use crate::world::{Kind, World, in_time, plain};

#[tokio::test]
async fn other_keys_go_on_while_a_full_shard_has_taken_all_of_the_buffer_that_it_can() {
    let world = World::start(Kind::Standalone, 1).await;
    world.admin.create_group("orders", "idle", Create { max_len: Some(50), ..plain(2) }).await.unwrap();
    let orders = world.client.producer("orders").buffer_records(100).batch_records(10).await.unwrap();
    let [hot, cold] = [0, 1].map(|shard| {
        let is_there =
            |key: &String| rsc_protocol::shard_for_key(key.as_bytes(), 2.try_into().unwrap()).0 == shard;
        (0..).map(|key: u32| key.to_string()).find(is_there).unwrap()
    });
    let record = |number: usize| Record::new(number.to_string()).with_key(hot.clone());
    for number in 0..50 {
        orders.send_record(record(number)).await.unwrap();
    }
    let mut sent = 50;
    while let Some(pending) = orders.enqueue(record(sent)).now_or_never() {
        sent += pending.map(|_| 1).unwrap();
    }
    let mut waits = Box::pin(orders.send_record(record(sent)));
    assert!(waits.as_mut().now_or_never().is_none());

    for number in 0..40 {
        in_time(orders.send(&cold, number.to_string())).await.unwrap();
    }
    let room = rsc::api::Update { max_len: Some(1000), ..Default::default() };
    world.admin.update_stream("orders", room).await.unwrap();
    in_time(waits).await.unwrap();
    assert_eq!(world.payloads(0).await, Vec::from_iter((0..=sent).map(|number| number.to_string())));
}
