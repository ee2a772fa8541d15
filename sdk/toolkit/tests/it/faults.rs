//! Failover, slot migration, data loss and full memory, with every tool in use.

use rsc_protocol::slot_of;
use rsc_redis::ErrorKind;
use rsc_testkit::{Proxy, Redis, Sentinel, eventually};
use rsc_toolkit::{Changes, Error, Events, Map, RequestError, Requests, Service, Subscription, Toolkit};

use crate::events::{self, Tick};
use crate::requests::{adding, sums};
use crate::structures::{self, entries};
use crate::world::{TIMEOUT, World};

/// One process that writes and asks, and another that reads and answers.
struct Pair {
    news: Events,
    ticks: Subscription<Tick>,
    map: Map<u32, u32>,
    copy: Map<u32, u32>,
    changes: Changes<u32, u32>,
    ask: Requests<u32, u32>,
    _service: Service,
    round: u32,
}

impl Pair {
    async fn new(near: Toolkit, far: Toolkit) -> Self {
        let copy = far.map("m").await.unwrap();
        Self {
            news: near.events("news").await.unwrap(),
            ticks: far.events("news").await.unwrap().subscribe().await.unwrap(),
            map: near.map("m").await.unwrap(),
            changes: copy.changes(),
            copy,
            ask: sums(&near).await,
            _service: adding(&far, 1).await,
            round: 0,
        }
    }

    /// Uses each tool once, and checks that nothing was lost or repeated since the last round.
    async fn round(&mut self) {
        let (round, tick) = (self.round, Tick(self.round));
        self.round += 1;
        tokio::try_join!(self.news.publish(&tick), self.map.insert(round, round)).unwrap();
        assert_eq!(events::next(&mut self.ticks).await, Ok(round));
        assert_eq!(structures::next(&mut self.changes).await, (round, None, Some(round)));
        self.answers().await;
    }

    /// A lease can run out during an outage, so a call may have to be made again.
    async fn answers(&self) {
        eventually("an answer", async || match self.ask.one(&1).await {
            Err(RequestError::NoResponders(_)) => false,
            answer => answer.unwrap() == 2,
        })
        .await;
    }
}

#[tokio::test]
async fn slots_migrate_and_primaries_fail_over() {
    let world = World::cluster(1).await;
    let cluster = world.as_cluster();
    let mut pair = Pair::new(world.process().await, world.process().await).await;
    pair.round().await;

    for name in ["news", "m", "sums"] {
        let slot = slot_of(name.as_bytes());
        let to = (cluster.owner(slot).await.unwrap() + 1) % 3;
        cluster.begin_migration(slot, to).await.unwrap();
        cluster.migrate_keys(slot, to, &[world.key(name, "meta")]).await.unwrap();
        let finish = async {
            let source = &cluster.nodes()[(to + 2) % 3];
            let refusals = async || source.call::<String>(&["INFO", "errorstats"]).await.unwrap();
            let before = refusals().await;
            eventually("a call to meet the split keys", async || refusals().await != before).await;
            cluster.finish_migration(slot, to).await.unwrap();
        };
        tokio::join!(pair.round(), finish);
        pair.round().await;
    }

    let owner = async |name: &str| cluster.owner(slot_of(name.as_bytes())).await.unwrap();
    let primary = owner("news").await;
    tokio::join!(pair.round(), cluster.failover(primary)).1.unwrap();
    pair.round().await;
    // Each write has waited for the replica, so even this loses none.
    let primary = owner("m").await;
    eventually("its replica", async || {
        cluster.nodes()[primary]
            .call::<String>(&["INFO", "replication"])
            .await
            .unwrap()
            .contains("state=online")
    })
    .await;
    pair.round().await;
    cluster.nodes()[primary].kill();
    tokio::join!(pair.round(), cluster.failover(primary)).1.unwrap();
    assert_eq!(entries(&pair.copy).len() as u32, pair.round);
}

#[tokio::test]
async fn sentinel_replaces_the_primary_of_a_toolkit() {
    let primary = Redis::start().await.unwrap();
    let _replica = primary.start_replica().await.unwrap();
    // A replica reports its link as up a moment before its primary counts it, and until then no write waits for it.
    let replication = async || primary.call::<String>(&["INFO", "replication"]).await.unwrap();
    rsc_testkit::eventually("an online replica", async || replication().await.contains("state=online")).await;
    let sentinel = Sentinel::start(&primary, 1).await.unwrap();
    let connect = async || Toolkit::builder("app").timeout(TIMEOUT).connect(&sentinel.url()).await.unwrap();
    let mut pair = Pair::new(connect().await, connect().await).await;
    pair.round().await;
    primary.kill();
    pair.round().await;
}

#[tokio::test]
async fn a_flush_is_reported_and_everything_goes_on() {
    let world = World::standalone().await;
    let mut pair = Pair::new(world.process().await, world.process().await).await;
    pair.round().await;
    world.call::<()>(&["FLUSHALL"]).await;
    world.call::<()>(&["SCRIPT", "FLUSH"]).await;
    assert_eq!(events::next(&mut pair.ticks).await, Err(Error::Reset));
    assert_eq!(structures::next(&mut pair.changes).await, (0, Some(0), None));
    pair.round().await;
    assert_eq!(entries(&pair.map), [(1, 1)].into());
}

/// As after a failover to a replica that lagged: the same incarnation, and numbers that are used again.
#[tokio::test]
async fn events_after_a_rollback_arrive_though_the_clock_is_behind_the_stamps_that_were_lost() {
    let world = World::standalone().await;
    let (redis, (far, proxy)) = (&world.nodes()[0], world.process_behind_proxy().await);
    let mut pair = Pair::new(world.process().await, far).await;
    pair.round().await;
    redis.call::<()>(&["SAVE"]).await.unwrap();
    // The first event once more, as a primary whose clock is far ahead would have stored it.
    let again = "local entry = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1][2][2]
        local log, stamp, writer, items = string.match(entry, '^(%S+) 0 0 1 (%d+) (%S+) %d+(.*)$')
        redis.call('XADD', KEYS[2], '2-0', 'e', log .. ' 1 ' .. stamp .. ' 2 ' .. ARGV[1] .. ' ' .. writer .. ' 999' .. items)
        redis.call('HSET', KEYS[1], 'head', '2 ' .. ARGV[1] .. ' 0 0 0')";
    let (meta, log) = (world.key("news", "meta"), world.key("news", "log"));
    redis.call::<()>(&["EVAL", again, "2", &meta, &log, "4000000000000000"]).await.unwrap();
    assert_eq!(events::next(&mut pair.ticks).await, Ok(0));

    proxy.refuse().await;
    redis.restart().await.unwrap();
    world.process().await.events("news").await.unwrap().publish(&Tick(10)).await.unwrap();
    proxy.heal().await.unwrap();
    for expected in [Err(Error::Reset), Ok(10)] {
        assert_eq!(events::next(&mut pair.ticks).await, expected);
    }
}

#[tokio::test]
async fn a_log_that_was_rolled_back_is_noticed_though_it_has_grown_past_the_cursor() {
    let world = World::standalone().await;
    let (redis, (far, proxy)) = (&world.nodes()[0], world.process_behind_proxy().await);
    let mut pair = Pair::new(world.process().await, far).await;
    pair.round().await;
    redis.call::<()>(&["SAVE"]).await.unwrap();
    pair.round().await;

    proxy.refuse().await;
    redis.restart().await.unwrap();
    for number in [10, 11] {
        pair.news.publish(&Tick(number)).await.unwrap();
    }
    pair.map.insert(10, 10).await.unwrap();
    proxy.heal().await.unwrap();

    for expected in [Err(Error::Reset), Ok(10), Ok(11)] {
        assert_eq!(events::next(&mut pair.ticks).await, expected);
    }
    for expected in [(1, Some(1), None), (10, None, Some(10))] {
        assert_eq!(structures::next(&mut pair.changes).await, expected);
    }
    assert_eq!(entries(&pair.map), [(0, 0), (10, 10)].into());
}

#[tokio::test]
async fn an_event_that_redis_lost_and_its_publisher_sent_again_is_seen_once() {
    let world = World::standalone().await;
    let (redis, (publisher, proxy)) = (&world.nodes()[0], world.process_behind_proxy().await);
    let news = publisher.events("news").await.unwrap();
    let mut ticks = world.process().await.events("news").await.unwrap().subscribe().await.unwrap();
    news.publish(&Tick(0)).await.unwrap();
    assert_eq!(events::next(&mut ticks).await, Ok(0));

    let (_lost, repeat) = (proxy.drop_reply_to("tick"), proxy.hold_request("tick"));
    let lose_it = async {
        assert_eq!(events::next(&mut ticks).await, Ok(1));
        repeat.caught().await;
        redis.call::<()>(&["FLUSHALL"]).await.unwrap();
        repeat.release().await;
    };
    tokio::join!(news.publish(&Tick(1)), lose_it).0.unwrap();
    news.publish(&Tick(2)).await.unwrap();
    assert_eq!((events::next(&mut ticks).await, events::next(&mut ticks).await), (Err(Error::Reset), Ok(2)));
}

#[tokio::test]
async fn a_write_succeeds_only_once_an_online_replica_has_it() {
    let primary = Redis::start().await.unwrap();
    let replica = primary.start_replica().await.unwrap();
    eventually("the replica", async || {
        primary.call::<String>(&["INFO", "replication"]).await.unwrap().contains("state=online")
    })
    .await;
    let hasty = Toolkit::builder("app").timeout(std::time::Duration::from_millis(500));
    let careful = hasty.clone().connect(&primary.url()).await.unwrap().value::<i64>("n").await.unwrap();
    let careless =
        hasty.min_replicas(0).connect(&primary.url()).await.unwrap().value::<i64>("n").await.unwrap();
    replica.freeze();
    assert!(
        matches!(careful.incr(1).await, Err(Error::InDoubt(error)) if error.kind() == ErrorKind::NotReplicated)
    );
    assert_eq!(careless.incr(1).await, Ok(2));
}

#[tokio::test]
async fn full_memory_refuses_writes_whole_and_allows_reads_and_removals() {
    let world = World::standalone().await;
    let toolkit = world.process().await;
    let mut pair = Pair::new(toolkit.clone(), world.process().await).await;
    let list = toolkit.list::<u32>("l").await.unwrap();
    (0..4).for_each(|n| list.queue_push_back(n).unwrap());
    pair.round().await;
    list.flush().await.unwrap();

    world.call::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let is_full = |error| matches!(error, Error::Redis(error) if error.kind() == ErrorKind::OutOfMemory);
    assert!(is_full(pair.news.publish(&Tick(9)).await.unwrap_err()));
    assert!(is_full(pair.map.insert(9, 9).await.unwrap_err()));
    assert!(is_full(toolkit.map::<u32, i64>("m").await.unwrap().incr(9, 1).await.unwrap_err()));
    assert!(is_full(toolkit.value("new").await.unwrap().set(1).await.unwrap_err()));
    assert!(matches!(pair.ask.one(&1).await, Err(RequestError::NotSent(error)) if is_full(error.clone())));
    assert_eq!(entries(&toolkit.map::<u32, u32>("m").await.unwrap()), [(0, 0)].into());
    assert_eq!((pair.map.remove(&0).await, list.remove_if(|&n| n > 0).await), (Ok(Some(0)), Ok(3)));
    assert_eq!(structures::next(&mut pair.changes).await, (0, Some(0), None));

    world.call::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    pair.round().await;
}

#[tokio::test]
async fn a_key_of_another_type_fails_a_write_before_it_changes_anything() {
    let world = World::standalone().await;
    let map = world.process().await.map::<u32, u32>("m").await.unwrap();
    world.call::<()>(&["SET", &world.key("m", "log"), "foreign"]).await;
    assert!(
        matches!(map.insert(1, 1).await, Err(Error::Redis(error)) if error.kind() == ErrorKind::WrongType)
    );
    assert_eq!(world.call::<u32>(&["EXISTS", &world.key("m", "data")]).await, 0);
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_the_toolkit() {
    let mut world = World::standalone().await;
    world.namespace = "shop".into();
    let page = include_str!("../../../../docs/guides/redis.md");
    let rule =
        page.split("ACL SETUSER rsc-toolkit").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let command: Vec<_> =
        ["ACL", "SETUSER", "rsc-toolkit"].into_iter().chain(rule.split_whitespace()).collect();
    world.call::<()>(&command).await;
    let proxy = Proxy::start(world.nodes()[0].address()).await.unwrap();
    let url = format!("redis://rsc-toolkit:PASSWORD@{}", proxy.address());
    let toolkit = world.builder().connect(&url).await.unwrap();

    let mut pair = Pair::new(toolkit.clone(), toolkit.clone()).await;
    let _rival = adding(&toolkit, 1).await;
    let _lost = [proxy.drop_reply_to(":claims"), proxy.drop_reply_to("tick")];
    pair.round().await;
    crate::layout::write_everything(&toolkit).await;
    crate::indexed::use_both_caches(&toolkit).await;
    toolkit.set::<u32>("brief").idle_ttl(TIMEOUT).await.unwrap().clear().await.unwrap();
    assert!(toolkit.inspect("list").await.unwrap().is_some() && toolkit.delete("list").await.unwrap());
    assert_eq!(world.call::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}
