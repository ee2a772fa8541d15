use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use rsc_consensus::{CallError, MAX_COMMAND_BYTES, Node, Stopped};

use crate::cluster::{Cluster, Lines, compact_often, deadline, patient, soon, until};

async fn write_many(cluster: &Cluster, count: usize) -> Vec<String> {
    let lines: Vec<_> = ["first".to_owned()].into_iter().chain((0..count).map(|n| n.to_string())).collect();
    for line in &lines {
        cluster.write(line).await;
    }
    lines
}

#[tokio::test]
async fn a_restart_of_every_node_keeps_the_state_and_the_cluster_id() {
    let mut cluster = Cluster::of_three_with(compact_often).await;
    let cluster_id = cluster.node(1).status().cluster_id;
    let lines = write_many(&cluster, 25).await;
    for id in 1..=3 {
        cluster.stop(id).await;
    }
    for id in 1..=3 {
        cluster.start(id).await;
        assert_eq!(cluster.node(id).status().cluster_id, cluster_id);
    }
    assert_eq!(cluster.lines(cluster.leader().await).get(), lines);
    cluster.until_all_hold(&lines).await;
}

#[tokio::test]
async fn a_follower_behind_the_log_gets_a_snapshot_and_keeps_it() {
    let mut cluster = Cluster::of_three_with(compact_often).await;
    let [leader, follower, other] = cluster.roles().await;
    cluster.isolate(&[follower]);
    let mut lines = write_many(&cluster, 15).await;
    // Large enough to need the path for large requests.
    for letter in ["a", "b", "c"] {
        lines.push(letter.repeat(MAX_COMMAND_BYTES));
        cluster.write(lines.last().unwrap()).await;
    }
    write_many(&cluster, 25).await;
    lines.extend((15..25).map(|n| n.to_string()));
    // A restart is the one way to be sure that no snapshot is still being saved.
    for id in [leader, other] {
        cluster.stop(id).await;
        cluster.start(id).await;
    }
    cluster.isolate(&[]);
    cluster.until_all_hold(&lines).await;
    assert!(cluster.lines(follower).restores.load(Ordering::SeqCst) > 0);

    cluster.stop(follower).await;
    cluster.isolate(&[follower]);
    cluster.start(follower).await;
    assert!(cluster.lines(follower).get() == lines);
}

#[tokio::test]
async fn a_follower_catches_up_on_commands_of_the_largest_size() {
    let cluster = Cluster::of_three().await;
    let [leader, follower, _] = cluster.roles().await;
    let too_large = cluster.node(leader).propose(vec![b'x'; MAX_COMMAND_BYTES + 1].into(), deadline()).await;
    assert_eq!(too_large, Err(CallError::TooLarge(MAX_COMMAND_BYTES + 1)));

    cluster.isolate(&[follower]);
    for letter in ["a", "b", "c", "d"] {
        cluster.write(&letter.repeat(MAX_COMMAND_BYTES)).await;
    }
    cluster.isolate(&[]);
    until("it has caught up", || cluster.lines(follower).get().len() == 5).await;
}

#[tokio::test]
async fn commands_that_share_a_round_keep_their_order_and_each_gets_its_own_reply() {
    let cluster = Cluster::of_three_with(patient).await;
    let node = cluster.node(cluster.leader().await);
    let mut lines = Vec::from_iter((0..25).map(|number| number.to_string()));
    let replies = join_all(lines.iter().map(|line| node.propose(line.clone().into(), deadline()))).await;
    assert_eq!(replies, Vec::from_iter(lines.iter().map(|line| Ok(line.clone().into()))));
    lines.insert(0, "first".into());
    cluster.until_all_hold(&lines).await;
}

#[tokio::test]
async fn a_stalled_node_takes_only_so_many_commands_and_drops_those_given_up() {
    let cluster = Cluster::of_three_with(patient).await;
    let leader = cluster.leader().await;
    let node = cluster.node(leader);
    let full = node.status().commit_index + 4096;
    cluster.lines(leader).busy.store(true, Ordering::SeqCst);
    let taken = join_all((0..4096).map(|_| node.propose("taken".into(), deadline())));
    let (taken, ()) = tokio::join!(taken, async {
        until("they are committed", || node.status().commit_index >= full).await;
        assert_eq!(node.propose("given up".into(), soon()).await, Err(CallError::TimedOut));
        cluster.lines(leader).busy.store(false, Ordering::SeqCst);
    });
    assert!(taken.iter().all(Result::is_ok));
    cluster.write("last").await;
    assert_eq!(cluster.lines(leader).get(), ["first", "taken", "last"]);
}

#[tokio::test]
async fn a_leader_keeps_sending_heartbeats_while_a_new_node_waits_for_its_busy_machine() {
    let mut cluster = Cluster::of_three_with(patient).await;
    cluster.start(4).await;
    let leader = cluster.leader().await;
    let lines = cluster.lines(leader);
    lines.busy.store(true, Ordering::SeqCst);
    let (added, ()) = tokio::join!(cluster.node(leader).add_node(4, cluster.url(4), deadline()), async {
        until("the machine is asked", || lines.has_blocked.load(Ordering::SeqCst)).await;
        cluster.until_it_has_sent(leader, 10).await;
        lines.busy.store(false, Ordering::SeqCst);
    });
    added.unwrap();
}

#[tokio::test]
async fn an_entry_that_cannot_be_applied_stops_the_node() {
    let mut cluster = Cluster::new(1).await;
    cluster.start(1).await;
    cluster.write("first").await;
    let node = cluster.node(1);
    let result = node.propose(vec![0xff].into(), deadline()).await;
    let Stopped::Failed(why) = node.stopped().await else { panic!("no failure") };
    assert!(why.contains("cannot be applied: invalid utf-8"), "{why}");
    assert_eq!(result, Err(CallError::Stopped(Stopped::Failed(why))));
    assert!(!node.has_leader_lease() && node.status().leading.is_none());

    let Err(error) = Node::start(cluster.config(1), Arc::<Lines>::default()).await else {
        panic!("it started")
    };
    assert!(error.to_string().contains("cannot be applied"), "{error}");
}

#[tokio::test]
async fn calls_to_a_node_that_was_shut_down_say_so() {
    let mut cluster = Cluster::new(1).await;
    cluster.start(1).await;
    let node = cluster.node(cluster.leader().await).clone();
    cluster.stop(1).await;
    let stopped = CallError::Stopped(Stopped::Shutdown);
    assert_eq!(node.propose("no".into(), deadline()).await, Err(stopped.clone()));
    assert_eq!(node.confirm_leadership(deadline()).await, Err(stopped.clone()));
    assert_eq!(node.transfer_to(1, deadline()).await, Err(stopped.into()));
    // The handle that is left does not hold the directory.
    cluster.start(1).await;
}
