//! The election timers are longer than any test waits, so every election here is an early one.

use std::time::Duration;

use rsc_consensus::Config;

use crate::cluster::{Call, Cluster, deadline, until};

fn no_timers(config: &mut Config) {
    config.timings.election_min = Duration::from_secs(50);
    config.timings.election_max = Duration::from_secs(60);
}

/// No pause of a loaded machine passes for this leader's silence.
fn slow_heartbeat(config: &mut Config) {
    no_timers(config);
    config.timings.heartbeat = Duration::from_secs(1);
}

/// Nodes behind proxies, whose followers have asked the leader how long it may be silent.
async fn start(nodes: u64, tune: fn(&mut Config)) -> (Cluster, u64, Vec<u64>) {
    let cluster = Cluster::behind_proxies(nodes, tune).await;
    let leader = cluster.leader().await;
    let followers = Vec::from_iter((1..=nodes).filter(|&id| id != leader));
    for &follower in &followers {
        cluster.until_answered(follower, leader, Call::StillLeads, 1).await;
    }
    cluster.write("second").await;
    cluster.until_all_hold(&["first", "second"]).await;
    (cluster, leader, followers)
}

fn terms(cluster: &Cluster, ids: &[u64]) -> Vec<u64> {
    ids.iter().map(|&id| cluster.node(id).status().term).collect()
}

#[tokio::test]
async fn the_follower_with_the_longest_log_replaces_a_dead_leader() {
    for behind in [0, 1] {
        let (mut cluster, old, followers) = start(3, no_timers).await;
        let term = cluster.node(old).status().term;
        cluster.cut(old, &[followers[behind]]);
        cluster.write("acknowledged").await;
        cluster.stop(old).await;
        cluster.proxy(old).refuse().await;

        let new = cluster.leader().await;
        assert_eq!((new, cluster.node(new).status().term), (followers[1 - behind], term + 1));
        cluster.until_all_hold(&["first", "second", "acknowledged"]).await;
    }
}

#[tokio::test]
async fn three_of_five_replace_a_dead_leader() {
    let (mut cluster, old, followers) = start(5, no_timers).await;
    cluster.proxy(followers[0]).black_hole();
    cluster.stop(followers[0]).await;
    cluster.stop(old).await;
    cluster.proxy(old).refuse().await;
    cluster.write("after").await;
}

#[tokio::test]
async fn a_leader_that_restarts_at_once_says_that_it_no_longer_leads() {
    let (mut cluster, old, _) = start(3, slow_heartbeat).await;
    cluster.stop(old).await;
    cluster.start(old).await;
    cluster.write("after").await;
    cluster.until_all_hold(&["first", "second", "after"]).await;
}

#[tokio::test]
async fn a_live_leader_that_is_taken_for_dead_has_lost_its_lease_before_another_stands() {
    let (cluster, old, followers) = start(3, no_timers).await;
    let before = terms(&cluster, &followers);
    cluster.proxy(old).refuse().await;
    cluster.node(old).confirm_leadership(deadline()).await.unwrap();
    cluster.cut(old, &followers);
    until("a follower stands", || terms(&cluster, &followers) != before).await;
    assert!(!cluster.node(old).has_leader_lease());
}

#[tokio::test]
async fn a_leader_whose_proxy_is_down_stays_while_its_calls_arrive() {
    let (cluster, leader, followers) = start(3, slow_heartbeat).await;
    let before = terms(&cluster, &followers);
    cluster.proxy(leader).refuse().await;
    let goal = cluster.sent_by(leader) + 8;
    until("four rounds of heartbeats", || {
        cluster.sent_by(leader) >= goal || terms(&cluster, &followers) != before
    })
    .await;
    assert_eq!(terms(&cluster, &followers), before);
}

#[tokio::test]
async fn a_silent_leader_whose_port_is_open_is_left_to_the_timers() {
    let (cluster, leader, followers) = start(3, no_timers).await;
    let before = terms(&cluster, &followers);
    // It answers, and then a proxy answers for it with 502.
    for cut_off in [vec![], vec![leader]] {
        cluster.isolate(&cut_off);
        cluster.cut(leader, &followers);
        let asked =
            || followers.iter().map(|&id| cluster.answered(id, leader, Call::StillLeads)).sum::<usize>();
        let goal = asked() + 8;
        until("they keep asking", || asked() >= goal || terms(&cluster, &followers) != before).await;
        assert_eq!(terms(&cluster, &followers), before);
        cluster.isolate(&[]);
        cluster.cut(leader, &[]);
        for &id in &followers {
            cluster
                .until_answered(leader, id, Call::Other, cluster.answered(leader, id, Call::Other) + 4)
                .await;
        }
    }
}

#[tokio::test]
async fn one_follower_that_takes_the_leader_for_dead_does_not_stand() {
    let (cluster, leader, followers) = start(3, slow_heartbeat).await;
    let before = terms(&cluster, &followers);
    cluster.proxy(leader).refuse().await;
    cluster.cut(leader, &followers[..1]);
    let asked = || cluster.answered(followers[0], followers[1], Call::HasLostLeader);
    until("it keeps asking", || asked() >= 4 || terms(&cluster, &followers) != before).await;
    assert_eq!(terms(&cluster, &followers), before);
    cluster.cut(leader, &[]);
    cluster.write("after").await;
    cluster.until_all_hold(&["first", "second", "after"]).await;
    assert_eq!(terms(&cluster, &followers), before);
}

#[tokio::test]
async fn a_voter_that_hears_from_the_leader_again_keeps_to_its_lease() {
    let (cluster, leader, followers) = start(3, slow_heartbeat).await;
    let term = cluster.node(leader).status().term;
    let held = cluster.hold_votes().await;
    cluster.proxy(leader).refuse().await;
    cluster.cut(leader, &followers);
    let stands = |&id: &u64| cluster.node(id).status().term > term;
    until("a follower stands", || followers.iter().any(stands)).await;
    let (candidate, voter): (Vec<u64>, Vec<u64>) = followers.iter().partition(|id| stands(id));

    cluster.cut(leader, &candidate);
    cluster.node(leader).confirm_leadership(deadline()).await.unwrap();
    let votes = cluster.answered(candidate[0], voter[0], Call::Vote);
    drop(held);
    cluster.until_answered(candidate[0], voter[0], Call::Vote, votes + 1).await;
    assert_eq!(cluster.node(leader).confirm_leadership(deadline()).await, Ok(()));
    assert_eq!(terms(&cluster, &voter), [term]);
}
