//! Members, connections, coordinators and Redis that fail.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use rsc::Error;
use rsc::api::Create;
use rsc::consumer::Loss;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fixtures::{Event, Host, Journal, LEASE, short_lease};
use crate::world::{Kind, World, assert_once_in_order, in_time, numbered, on_both, plain};

on_both!(
    a_member_is_killed_with_250_records_unacknowledged,
    a_member_is_frozen_past_its_lease_and_wakes,
    the_giver_the_receiver_or_the_leader_dies_at_each_step_of_a_handover,
    a_shards_task_panics_while_heartbeats_go_on,
    the_reply_to_a_read_is_lost,
    redis_is_flushed_under_a_consumer,
);

async fn a_member_is_killed_with_250_records_unacknowledged(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, short_lease()).await, Journal::default());
    world.fill(250, 0..1).await;
    let host = Host::start(&world).await;
    let subscribe = host.within(|client| tokio::spawn(client.consumer("orders", "billing").subscribe()));
    let mut a = subscribe.await.unwrap().unwrap();
    let held: Vec<_> = a.by_ref().take(250).try_collect().await.unwrap();
    drop(host);
    world.fill(250, 1..2).await;
    let b = journal.run(journal.member(&world.client, "b"));
    world.until_lag("billing", 0).await;
    assert_eq!(journal.payloads(), world.payloads(0).await);
    assert!(journal.handled()[0].fencing_token() > held[0].fencing_token());
    b.stop().await.unwrap();
}

async fn a_member_is_frozen_past_its_lease_and_wakes(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, short_lease()).await, Journal::default());
    world.fill(1, 0..100).await;
    let (host, gate_a, gate_b) =
        (Host::start(&world).await, CancellationToken::new(), CancellationToken::new());
    let a = host.within(|client| journal.run_behind(journal.member(client, "a"), &gate_a));
    journal.until_started(1).await;
    let frozen = host.freeze().await;
    let b = journal.run_behind(journal.member(&world.client, "b"), &gate_b);
    journal.until_started(2).await;
    gate_a.cancel();
    drop(frozen);
    journal.until(Event::Lost, "a", 1).await;
    world.until_settled("billing", &["a", "b"]).await;
    assert_eq!(journal.started().len(), 2, "A went on with its buffer");
    assert_eq!(world.admin.group_shards("orders", "billing").await.unwrap().total_lag, Some(100));
    gate_b.cancel();
    world.until_lag("billing", 0).await;
    assert_once_in_order(&journal.first_payloads(), 1, 100);
    a.stop().await.unwrap();
    b.stop().await.unwrap();
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    InHand,
    Committed,
    Granted,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Victim {
    Giver,
    Receiver,
    Leader,
}

async fn the_giver_the_receiver_or_the_leader_dies_at_each_step_of_a_handover(kind: Kind) {
    let world = World::start(kind, 3).await;
    world.admin.create_stream("orders", plain(2)).await.unwrap();
    world.fill(10, 0..5).await;
    let steps = [Step::InHand, Step::Committed, Step::Granted];
    let all_there = tokio::sync::Barrier::new(steps.len());

    let case = async |victim: Victim, step: Step| {
        let (group, journal, died) =
            (format!("{victim:?}-{step:?}"), Journal::default(), CancellationToken::new());
        world.admin.create_group("orders", &group, short_lease()).await.unwrap();
        let reached = CancellationToken::new();
        let pause_at = |here: Step| {
            let (reached, died) = (reached.clone(), died.clone());
            move |_| {
                let (reached, died) = (reached.clone(), died.clone());
                async move {
                    if here == step {
                        reached.cancel();
                        died.cancelled().await;
                    }
                }
            }
        };
        let (giver, receiver) = (Host::start(&world).await, Host::start(&world).await);
        let gate = if step == Step::InHand { died.clone() } else { CancellationToken::new() };
        let a = giver.within(|client| {
            journal.run_behind(
                journal.member_of(client, &group, "a").on_revoked(pause_at(Step::Committed)),
                &gate,
            )
        });
        journal.until_started(2).await;
        let b = receiver.within(|client| {
            journal.run(journal.member_of(client, &group, "b").on_assigned(pause_at(Step::Granted)))
        });
        world.until_revoking(&group, "a").await;
        if step != Step::InHand {
            gate.cancel();
            reached.cancelled().await;
        }
        let (_hosts, survivors, members): (_, &[_], _) = match victim {
            Victim::Giver => {
                drop(giver);
                (vec![receiver], &["b"], vec![b])
            }
            Victim::Receiver => {
                drop(receiver);
                (vec![giver], &["a"], vec![a])
            }
            Victim::Leader => {
                if all_there.wait().await.is_leader() {
                    world.coordinators.leader().await.unwrap().kill();
                }
                all_there.wait().await;
                (vec![giver, receiver], &["a", "b"], vec![a, b])
            }
        };
        died.cancel();
        world.until_settled(&group, survivors).await;
        world.until_lag(&group, 0).await;
        assert_once_in_order(&journal.first_payloads(), 10, 5);
        for member in members {
            member.stop().await.unwrap();
        }
    };
    let clients =
        [Victim::Giver, Victim::Receiver].into_iter().flat_map(|victim| steps.map(|step| (victim, step)));
    join_all(clients.map(|(victim, step)| case(victim, step))).await;
    join_all(steps.map(|step| case(Victim::Leader, step))).await;
}

async fn a_shards_task_panics_while_heartbeats_go_on(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 2, Create::default()).await, Journal::default());
    world.fill(10, 0..3).await;
    let healthy = AtomicBool::new(false);
    let a = journal.run(journal.member(&world.client, "a").on_assigned(move |_| {
        assert!(healthy.swap(true, Ordering::Relaxed), "this panic is part of the test");
        async {}
    }));
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    assert_eq!((journal.leases(Event::Lost, "a").len(), journal.leases(Event::Revoked, "a").len()), (1, 2));
    assert_once_in_order(&journal.payloads(), 10, 3);
}

async fn the_reply_to_a_read_is_lost(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    world.fill(1, 0..3000).await;
    let proxy = world.server_of("orders:0").await.proxy();
    let lose_a_read = || proxy.drop_reply_to("\nXREAD\r");
    let (first, gate) = (lose_a_read(), CancellationToken::new());
    let a = journal.run_behind(journal.member(&world.client, "a").batch_size(100), &gate);
    first.dropped().await;
    // The backlog is more than the reader may buffer, so this one is lost in the middle of it.
    journal.until_started(1).await;
    let later = lose_a_read();
    gate.cancel();
    later.dropped().await;
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    journal.assert_only_handovers();
    assert_once_in_order(&journal.payloads(), 1, 3000);
}

async fn redis_is_flushed_under_a_consumer(kind: Kind) {
    let (world, journal) = (World::with_billing(kind, 1, Create::default()).await, Journal::default());
    let losses = Arc::new(Mutex::new(Vec::new()));
    let told = losses.clone();
    let a = journal.run(
        journal.member(&world.client, "a").on_data_loss(move |loss| told.lock().unwrap().push(loss.loss)),
    );
    world.fill(1, 0..10).await;
    world.until_lag("billing", 0).await;
    world.on_every_server(&["FLUSHALL"]).await;
    world.fill(1, 10..20).await;
    journal.until_handled(20).await;
    a.stop().await.unwrap();
    assert_once_in_order(&journal.payloads(), 1, 20);
    let losses = losses.lock().unwrap();
    assert!(matches!(losses[..], [Loss::RolledBack { .. }]), "{losses:?}");
}

#[tokio::test]
async fn a_stream_is_idle_for_three_command_timeouts_and_then_gets_one_record() {
    let on = async |kind| {
        let world = World::with_billing(kind, 1, Create::default()).await;
        let orders = world.client.producer("orders").await.unwrap();
        let mut deliveries = world.client.consumer("orders", "billing").subscribe().await.unwrap();
        let mut round_trip = async |payload: &'static str| {
            orders.send("k", payload).await.unwrap();
            let delivery = deliveries.try_next().await.unwrap().unwrap();
            let token = (delivery.payload() == payload.as_bytes()).then(|| delivery.fencing_token());
            delivery.commit().await.unwrap();
            let clients: String = world.server_of("orders:0").await.call(&["CLIENT", "LIST"]).await.unwrap();
            // The test's own connections speak RESP2.
            let ours = clients.lines().filter(|client| client.contains("resp=3"));
            (token.unwrap(), ours.map(|client| client.split(' ').next().unwrap().to_owned()).collect())
        };
        let (token, connections): (_, HashSet<_>) = round_trip("before").await;
        sleep(3 * rsc_redis::Options::default().timeout).await;
        let after = round_trip("after").await;
        assert_eq!(after.0, token);
        assert!(!connections.is_empty() && connections.is_subset(&after.1), "a connection was given up");
    };
    in_time(async { tokio::join!(on(Kind::Standalone), on(Kind::Cluster)) }).await;
}

#[tokio::test]
async fn a_proxy_in_front_of_the_coordinators_restarts() {
    let (world, journal) =
        (World::with_billing(Kind::Standalone, 6, Create::default()).await, Journal::default());
    let (client, proxy) = world.client_behind_proxy().await;
    let ids = ["a", "b", "c", "d", "e", "f"];
    let members = ids.map(|id| journal.run(journal.member(&client, id)));
    world.until_settled("billing", &ids).await;
    let epoch = async || world.admin.group("orders", "billing").await.unwrap().group_epoch;
    let before = epoch().await;
    // Down for longer than a lone process gets after its heartbeat closes.
    proxy.refuse().await;
    sleep(Duration::from_secs(2)).await;
    let returned = proxy.hold_request("/heartbeat");
    proxy.heal().await.unwrap();
    returned.release().await;
    assert_eq!(epoch().await, before);
    join_all(members.map(async |member| member.stop().await.unwrap())).await;
    journal.assert_only_handovers();
}

#[tokio::test]
async fn the_reply_that_raises_a_members_epoch_is_lost_twice_running() {
    let (world, journal) =
        (World::with_billing(Kind::Standalone, 2, Create::default()).await, Journal::default());
    let (client, proxy) = world.client_behind_proxy().await;
    let (a, b) = (journal.run(journal.member(&client, "a")), journal.run(journal.member(&world.client, "b")));
    world.until_settled("billing", &["a", "b"]).await;
    let lost = [(); 2].map(|()| proxy.drop_reply_to("/heartbeat"));
    // The heartbeat that is held now passed the proxy too early to be caught.
    proxy.cut();
    b.stop().await.unwrap();
    join_all(lost.iter().map(|reply| reply.dropped())).await;
    world.fill(10, 0..1).await;
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    journal.assert_only_handovers();
}

#[tokio::test]
async fn the_heartbeat_with_a_release_is_slow_to_arrive() {
    let (world, journal) =
        (World::with_billing(Kind::Standalone, 2, Create::default()).await, Journal::default());
    let ((client, proxy), gate) = (world.client_behind_proxy().await, CancellationToken::new());
    world.fill(10, 0..1).await;
    let a = journal.run_behind(journal.member(&client, "a"), &gate);
    journal.until_started(2).await;
    let b = journal.run(journal.member(&world.client, "b"));
    world.until_revoking("billing", "a").await;
    // Time for the heartbeat that follows the revoke to be held.
    sleep(Duration::from_millis(300)).await;
    let slow = proxy.hold_request("/heartbeat");
    gate.cancel();
    slow.caught().await;
    // Longer than a process gets once its held heartbeat has closed.
    sleep(Duration::from_secs(2)).await;
    slow.release().await;
    world.until_settled("billing", &["a", "b"]).await;
    a.stop().await.unwrap();
    b.stop().await.unwrap();
    journal.assert_only_handovers();
}

#[tokio::test]
async fn with_no_coordinator_a_consumer_carries_on() {
    let (world, journal) =
        (World::with_billing(Kind::Standalone, 2, short_lease()).await, Journal::default());
    let orders = world.client.producer("orders").await.unwrap();
    let a = journal.run(journal.member(&world.client, "a"));
    journal.until(Event::Assigned, "a", 2).await;
    world.coordinators.node(1).kill();
    sleep(LEASE * 3 / 2).await;
    for key in 0..10 {
        orders.send_record(numbered(key, 0)).await.unwrap();
    }
    journal.until_handled(10).await;
    world.coordinators.node(1).restart().await.unwrap();
    world.until_lag("billing", 0).await;
    a.stop().await.unwrap();
    journal.assert_only_handovers();
}

#[tokio::test]
async fn a_redis_password_that_stops_working_ends_the_consumer_and_frees_its_shards() {
    let (world, journal) =
        (World::with_billing(Kind::Standalone, 2, Create::default()).await, Journal::default());
    world.on_every_server(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "&*", "+@all"]).await;
    let url = format!("redis://app:hunter2@{}", world.servers()[0].address());
    let client = world.builder(world.coordinators.url()).redis(url).connect().await.unwrap();
    let a = journal.run(journal.member(&client, "a"));
    journal.until(Event::Assigned, "a", 2).await;
    world.on_every_server(&["ACL", "DELUSER", "app"]).await;
    let at_work = in_time(a.end()).await.unwrap_err();
    assert!(world.admin.group("orders", "billing").await.unwrap().current_assignment_summary.is_empty());
    for error in [at_work, client.consumer("orders", "billing").subscribe().await.unwrap_err()] {
        assert!(
            matches!(&error, Error::RedisRefused(why) if why.contains("password") && !why.contains("hunter2")),
            "{error}"
        );
    }
}
