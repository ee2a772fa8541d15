//! A client's members, routing watches and changes share one connection, wherever the node allows that.

use std::collections::BTreeSet;

use rsc::Client;
use rsc::api::Create;
use tokio::net::TcpListener;

use super::fixtures::Journal;
use crate::old_node::old_node;
use crate::world::{Kind, World, assert_once_in_order, in_time, numbered};

/// Has 20 members and 5 producers of `client` carry records through a reshard.
async fn carry_records(world: &World, client: &Client) {
    let journal = Journal::default();
    let members = journal.run(journal.member(client, "a").concurrency(20));
    let ids = BTreeSet::from_iter((0..20).map(|number| format!("a-m{number}")));
    world.until_settled("billing", &Vec::from_iter(ids.iter().map(String::as_str))).await;
    let mut producers = Vec::new();
    for _ in 0..5 {
        producers.push(client.producer("orders").await.unwrap());
    }
    client.admin().scale("orders", 3, Default::default()).await.unwrap();
    for (key, producer) in producers.iter().enumerate() {
        producer.enqueue(numbered(key, 0)).await.unwrap().await.unwrap();
    }
    journal.until_handled(5).await;
    members.stop().await.unwrap();
    assert_once_in_order(&journal.payloads(), 5, 1);
    journal.assert_only_handovers();
}

#[tokio::test]
async fn members_and_producers_take_no_connection_of_their_own() {
    let world = World::with_billing(Kind::Standalone, 2, Create::default()).await;
    let (client, proxy) = world.client_behind_proxy().await;
    in_time(carry_records(&world, &client)).await;
    // One for the view of the cluster and one for the rest, unless a stall has the client replace either.
    assert!(proxy.accepted() < 5, "{}", proxy.accepted());
}

#[tokio::test]
async fn a_node_without_the_route_gets_ordinary_requests() {
    let world = World::with_billing(Kind::Standalone, 2, Create::default()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = world.builder(format!("http://{}", listener.local_addr().unwrap())).seeds_only();
    tokio::select! {
        () = old_node(listener, world.coordinators.node(1).address()) => panic!("the relay ended"),
        () = in_time(async { carry_records(&world, &builder.connect().await.unwrap()).await }) => {}
    }
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let world = World::with_billing(Kind::Standalone, 2, Create::default()).await;
    let (client, proxy) = world.client_behind_proxy().await;
    client.admin().pause("orders", "billing").await.unwrap();
    let _never_released = proxy.hold_request("/resume");
    assert!(!client.admin().resume("orders", "billing").await.unwrap().paused);
}
