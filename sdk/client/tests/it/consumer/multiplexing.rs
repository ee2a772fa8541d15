//! A client's members, routing watches and changes share one connection, wherever the node allows that.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use rsc::Client;
use rsc::api::Create;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::fixtures::Journal;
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

/// Passes requests on to `node`, but misspells the route that upgrades. So it answers as a node of release 0.1.0 does.
async fn hide_the_route(listener: TcpListener, node: SocketAddr) {
    let mut relays = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        relays.spawn(async move {
            let ((mut requests, mut to_client), (mut replies, mut to_node)) =
                (client.into_split(), TcpStream::connect(node).await?.into_split());
            let pass_requests = async {
                let mut buffer = [0; 4096];
                while let length @ 1.. = requests.read(&mut buffer).await? {
                    let text = String::from_utf8_lossy(&buffer[..length]).replace("/multiplex", "/unknown");
                    to_node.write_all(text.as_bytes()).await?;
                }
                to_node.shutdown().await
            };
            tokio::try_join!(pass_requests, tokio::io::copy(&mut replies, &mut to_client))
        });
    }
}

#[tokio::test]
async fn a_node_without_the_route_gets_ordinary_requests() {
    let world = World::with_billing(Kind::Standalone, 2, Create::default()).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = world.builder(format!("http://{}", listener.local_addr().unwrap())).seeds_only();
    tokio::select! {
        () = hide_the_route(listener, world.coordinators.node(1).address()) => panic!("the relay ended"),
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
