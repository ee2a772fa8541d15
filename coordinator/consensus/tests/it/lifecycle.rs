use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rsc_consensus::{ChangeError, Seed, Stopped, common_format};
use uuid::Uuid;

use crate::cluster::{Cluster, deadline, patient, until};

#[tokio::test]
async fn a_majority_bootstraps_nothing_while_there_may_be_an_earlier_cluster() {
    let mut cluster = Cluster::new(3).await;
    let allowed = Arc::new(AtomicBool::new(false));
    for id in [1, 2] {
        let mut config = cluster.config(id);
        config.majority_may_bootstrap = allowed.clone();
        cluster.start_at(id, config).await;
    }
    cluster.until_it_has_sent(1, 60).await;
    assert_eq!([1, 2].map(|id| cluster.node(id).status().cluster_id), [None, None]);
    allowed.store(true, Ordering::Relaxed);
    cluster.until_voters(&[1, 2]).await;
}

#[tokio::test]
async fn a_seeded_cluster_fills_its_peers_and_leaves_a_survivor_of_the_old_one_alone() {
    let mut cluster = Cluster::of_three().await;
    cluster.wipe(1).await;
    cluster.wipe(2).await;
    let id = Uuid::new_v4();
    Seed::open(cluster.config(1)).unwrap().write(id, "restored".into()).await.unwrap();
    cluster.start(1).await;
    cluster.start(2).await;
    cluster.until_voters(&[1, 2]).await;
    cluster.write("after").await;
    until("the peer is filled", || cluster.lines(2).get() == ["restored", "after"]).await;

    cluster.until_it_has_sent(3, 12).await;
    assert_eq!(cluster.lines(3).get(), ["first"]);
    let nodes = cluster.node(cluster.leader().await).node_reports(deadline()).await.unwrap();
    assert!(nodes[2].program.as_ref().unwrap_err().contains("another cluster"), "{nodes:?}");
    assert_eq!(cluster.node(2).status().cluster_id, Some(id));
}

#[tokio::test]
async fn a_cluster_switches_to_a_format_once_every_node_can_apply_it_and_then_admits_no_other() {
    let mut cluster = Cluster::of_three().await;
    let common = async |cluster: &Cluster| loop {
        if let Ok(nodes) = cluster.node(cluster.leader().await).node_reports(deadline()).await {
            break common_format(&nodes);
        }
    };
    let refusal = async |cluster: &Cluster| loop {
        match cluster.node(cluster.leader().await).switch_format(2, "switch".into(), deadline()).await {
            Err(ChangeError::Call(_)) => {}
            Err(ChangeError::Refused(why)) => break Some(why),
            Ok(()) => break None,
        }
    };
    cluster.tune = |config| config.program.formats = 1..=2;
    for (id, expected) in [(1, 1), (2, 1), (3, 2)] {
        cluster.stop(id).await;
        assert_eq!(common(&cluster).await, None);
        let why = refusal(&cluster).await.unwrap();
        assert!(why.starts_with(&format!("node {id} does not answer")), "{why}");
        cluster.start(id).await;
        assert_eq!(common(&cluster).await, Some(expected));
        let is_too_old = refusal(&cluster).await.map(|why| why.contains("runs release"));
        assert_eq!(is_too_old, (expected == 1).then_some(true));
    }

    cluster.tune = |config| config.program.formats = 1..=1;
    cluster.start(4).await;
    let refused = cluster.node(cluster.leader().await).add_node(4, cluster.url(4), deadline()).await;
    assert!(
        matches!(&refused, Err(ChangeError::Refused(why)) if why.contains("uses format 2")),
        "{refused:?}"
    );
}

#[tokio::test]
async fn a_removed_node_finds_out_and_one_that_was_only_cut_off_goes_on() {
    let cluster = Cluster::of_three_with(patient).await;
    let [leader, removed, other] = cluster.roles().await;
    cluster.isolate(&[removed]);
    cluster.node(leader).remove_node(removed, deadline()).await.unwrap();
    cluster.isolate(&[]);
    let stopped = tokio::time::timeout_at(deadline(), cluster.node(removed).stopped()).await;
    assert_eq!(stopped, Ok(Stopped::Removed));

    cluster.isolate(&[other]);
    cluster.until_it_has_sent(other, 4).await;
    cluster.isolate(&[]);
    cluster.write("with both votes").await;
}

#[tokio::test]
async fn a_leader_that_cannot_read_its_log_for_a_follower_stops_and_the_replicas_stay_equal() {
    let mut cluster = Cluster::of_three_with(patient).await;
    let [_, behind, _] = cluster.roles().await;
    cluster.stop(behind).await;
    // More than the log keeps in memory, so that the oldest must come from disk.
    let mut lines = vec!["first".to_owned()];
    for letter in 'a'..='k' {
        lines.push(letter.to_string().repeat(1 << 20));
        cluster.write(lines.last().unwrap()).await;
    }
    let leader = cluster.leader().await;
    let files =
        std::fs::read_dir(cluster.data_dir(leader).join("log")).unwrap().map(|file| file.unwrap().path());
    let mut files = Vec::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == "wal")));
    files.sort();
    std::fs::File::options().write(true).open(&files[1]).unwrap().set_len(100).unwrap();

    cluster.start(behind).await;
    let stopped = tokio::time::timeout_at(deadline(), cluster.node(leader).stopped()).await.unwrap();
    assert!(matches!(&stopped, Stopped::Failed(why) if why.contains("Read")), "{stopped}");
    cluster.stop(leader).await;
    lines.push("after".into());
    cluster.write("after").await;
    cluster.until_all_hold(&lines).await;
}

#[tokio::test]
async fn the_log_and_what_a_restart_replays_stay_bounded() {
    let mut cluster = Cluster::new(1).await;
    cluster.tune = |config| (config.compaction.snapshot_every, config.compaction.keep_entries) = (100, 20);
    cluster.start(1).await;
    cluster.write("first").await;
    // The machine keeps one copy of a line, so only the log could grow: by 12 MiB in all.
    let line = bytes::Bytes::from("x".repeat(4096));
    for _ in 0..60 {
        let writes = (0..50).map(|_| cluster.node(1).propose(line.clone(), deadline()));
        futures_util::future::try_join_all(writes).await.unwrap();
    }
    let (log, snapshots) = (cluster.data_dir(1).join("log"), cluster.data_dir(1).join("snapshots"));
    until("the log is cut", || {
        let sizes = std::fs::read_dir(&log).unwrap().filter_map(|file| file.ok()?.metadata().ok());
        sizes.map(|file| file.len()).sum::<u64>() < 3 << 20
            && std::fs::read_dir(&snapshots).unwrap().count() == 1
    })
    .await;
    cluster.stop(1).await;
    cluster.start(1).await;
    cluster.leader().await;
    assert_eq!(cluster.lines(1).get().len(), 2);
    assert!(cluster.lines(1).applied.load(Ordering::SeqCst) <= 200);
}
