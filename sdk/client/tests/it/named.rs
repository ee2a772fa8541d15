//! Named producers: a run that starts again stores only what is missing.

use std::ops::Range;
use std::time::Duration;

use futures_util::TryStreamExt;
use rsc::api::{Change, Create, Update};
use rsc::{Cause, NamedError, NamedProducer, Record};

use crate::world::{Kind, World, assert_once_in_order, numbered, on_both, plain};

on_both!(a_run_after_a_reshard_fills_the_gaps_that_a_full_shard_left);

const KEYS: usize = 20;

/// Numbers have gaps, and take all 64 bits.
fn number(line: usize) -> u64 {
    (1 << 63) + 3 * line as u64
}

fn line(line: usize) -> Record {
    numbered(line % KEYS, line / KEYS)
}

async fn send(import: &NamedProducer, lines: Range<usize>) -> Result<(), NamedError> {
    for at in lines {
        import.enqueue(number(at), line(at)).await?;
    }
    import.flush().await
}

impl World {
    async fn import(&self) -> NamedProducer {
        self.client.producer("orders").named("import").await.unwrap()
    }

    async fn imported(&self) -> Vec<String> {
        let peek = self.client.peek("orders").await.unwrap();
        peek.map_ok(|it| String::from_utf8(it.payload().to_vec()).unwrap()).try_collect().await.unwrap()
    }

    /// Leaves a run of 400 lines whose shards have come to different points, as one was full.
    async fn with_broken_import(kind: Kind) -> Self {
        let world = Self::start(kind, 1).await;
        world
            .admin
            .create_group("orders", "billing", Create { max_len: Some(400), ..plain(2) })
            .await
            .unwrap();
        let (server, filler) = (world.server_of("orders:0").await, ["XADD", "orders:0", "*", "payload", ""]);
        for _ in 0..350 {
            server.call::<String>(&filler).await.unwrap();
        }
        let import = world.client.producer("orders").batch_records(10).timeout(Duration::from_secs(2));
        let stopped = send(&import.named("import").await.unwrap(), 0..400).await;
        assert!(matches!(stopped, Err(NamedError::Send(Cause::ShardFull(..)))), "{stopped:?}");
        world
            .admin
            .update_stream("orders", Update { max_len: Some(10_000), ..Update::default() })
            .await
            .unwrap();
        world
    }

    async fn assert_imported(&self, lines: usize) {
        let mut imported = self.imported().await;
        imported.retain(|payload| !payload.is_empty());
        assert_once_in_order(&imported, KEYS, lines / KEYS);
    }
}

async fn a_run_after_a_reshard_fills_the_gaps_that_a_full_shard_left(kind: Kind) {
    let world = World::with_broken_import(kind).await;
    let stored = world.imported().await.len() - 350;
    world.scale(3).await;
    let import = world.import().await;
    assert!(import.stored_through() < number(200));
    send(&import, 0..500).await.unwrap();
    world.admin.scale("orders", 1, Change::default()).await.unwrap();
    send(&import, 500..600).await.unwrap();
    import.close().await.unwrap();
    assert_eq!(import.skipped(), stored as u64);
    world.assert_imported(600).await;
    assert_eq!(world.import().await.stored_through(), number(599));
}

#[tokio::test(flavor = "multi_thread")]
async fn another_input_is_refused_before_any_of_it_is_stored() {
    let world = World::with_broken_import(Kind::Standalone).await;
    let before = world.imported().await.len();
    for changed in [5, 300] {
        let import = world.import().await;
        let mut outcome = Ok(());
        for at in 0..500 {
            let record = if at == changed { line(at).with_field("gate", "7") } else { line(at) };
            outcome = outcome.and(import.enqueue(number(at), record).await);
        }
        assert!(matches!(outcome, Err(NamedError::DifferentInput { .. })), "{outcome:?}");
    }
    let shorter = world.import().await;
    for at in 0..300 {
        shorter.enqueue(number(at), line(at)).await.unwrap();
    }
    assert!(matches!(shorter.close().await, Err(NamedError::ShorterInput { .. })));
    assert_eq!(world.imported().await.len(), before);

    let resumed = world.import().await;
    let next = (0..).find(|&at| number(at) > resumed.stored_through()).unwrap();
    send(&resumed, next..400).await.unwrap();
    resumed.close().await.unwrap();
    let again = world.client.producer("orders").named("import").whole_input().await.unwrap();
    send(&again, 0..400).await.unwrap();
    assert_eq!((again.close().await, again.skipped()), (Ok(()), 400));
    world.assert_imported(400).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_run_stops_the_older_and_may_go_on_from_its_own_checkpoint() {
    let world = World::with_orders(Kind::Standalone, 4).await;
    let older = world.import().await;
    send(&older, 0..40).await.unwrap();
    let newer = world.import().await;
    assert_eq!(send(&older, 40..80).await, Err(NamedError::Superseded));
    world.assert_imported(40).await;
    send(&newer, 40..60).await.unwrap();
    let out_of_order = NamedError::OutOfOrder { number: number(59), previous: number(59) };
    assert_eq!(send(&newer, 59..61).await, Err(out_of_order));
    world.assert_imported(60).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn records_without_a_key_are_stored_once_and_a_shard_that_loses_some_stops_the_run() {
    let world = World::with_orders(Kind::Standalone, 3).await;
    let mut import = None;
    for run in 0..2 {
        let run_of =
            import.insert(world.client.producer("orders").named("import").compare_keys_only().await.unwrap());
        for number in 1..=300 {
            run_of.enqueue(number, Record::new(format!("run {run}"))).await.unwrap();
        }
        run_of.flush().await.unwrap();
    }
    assert_eq!(world.imported().await, ["run 0"; 300]);
    assert!(world.payloads(2).await.len() >= 64);

    let import = import.unwrap();
    import.send(301, "a", "kept").await.unwrap();
    for shard in 0..3 {
        world.on_every_server(&["DEL", &format!("orders:{shard}")]).await;
    }
    assert!(matches!(import.close().await, Err(NamedError::LostWrites(_))));
}
