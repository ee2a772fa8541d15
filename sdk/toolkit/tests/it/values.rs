//! What every tool asks of its users' types, and gives them.

use rsc_toolkit::{Error, Event, RequestError, Toolkit};
use serde::{Deserialize, Serialize};

use crate::cache::HOUR;
use crate::world::{World, soon};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Reading {
    level: Option<f64>,
    detail: serde_json::Value,
}

impl Event for Reading {
    const NAME: &'static str = "reading";
}

fn reading(level: f64) -> Reading {
    Reading { level: Some(level), detail: serde_json::Value::Null }
}

/// What each tool gives back for a value.
async fn through_every_tool(toolkit: Toolkit, sent: Reading) -> [Result<Reading, Error>; 6] {
    let events = async {
        let topic = toolkit.events("events").await?;
        let mut readings = topic.subscribe::<Reading>().await?;
        topic.publish(&sent).await?;
        Ok(readings.recv().await?.event)
    };
    let requests = async {
        let echo = toolkit.requests::<Reading, Reading>("requests").await?;
        let service = echo.serve(async |reading| Ok::<_, Error>(reading)).await?;
        let answer = echo.timeout(crate::world::TIMEOUT).one(&sent).await;
        service.stop().await;
        answer.map_err(|error| match error {
            RequestError::NotSent(error) => error,
            error => panic!("{error}"),
        })
    };
    let map = async {
        let map = toolkit.map::<String, Reading>("map").await?;
        map.update("a".into(), |_| sent.clone()).await?;
        assert!(map.compare_and_set("a".into(), Some(&sent), Some(&sent)).await?);
        Ok(map.remove("a").await?.unwrap())
    };
    let list = async {
        let list = toolkit.list::<Reading>("list").await?;
        list.push_back(sent.clone()).await?;
        Ok(list.pop_back().await?.unwrap())
    };
    let cache = async {
        let cache = toolkit.cache::<String, Reading>("cache", HOUR).await?;
        cache.put("a", &sent).await?;
        Ok(cache.get("a").await?.unwrap())
    };
    let indexed = async {
        let cache = toolkit.indexed_cache("indexed", HOUR, |_: &Reading| 1).await?;
        cache.upsert(&sent).await?;
        Ok(cache.get(&1).await?.unwrap())
    };
    [events.await, requests.await, map.await, list.await, cache.await, indexed.await]
}

#[tokio::test]
async fn a_value_comes_back_as_it_was_or_is_refused() {
    let world = World::standalone().await;
    let toolkit = world.process().await;
    let outcomes = async |sent| soon(tokio::spawn(through_every_tool(toolkit.clone(), sent))).await.unwrap();
    let nested = |depth| Reading {
        level: None,
        detail: (1..depth).fold(serde_json::Value::Null, |inner, _| vec![inner].into()),
    };
    for sent in [reading(51.248178375505404), nested(rsc_toolkit::limits::DEPTH)] {
        assert_eq!(outcomes(sent.clone()).await.to_vec(), vec![Ok(sent); 6]);
    }
    for sent in [reading(f64::NAN), reading(f64::INFINITY), nested(rsc_toolkit::limits::DEPTH + 1)] {
        for outcome in outcomes(sent).await {
            assert!(matches!(outcome, Err(Error::Encode { .. })), "{outcome:?}");
        }
    }
}

/// With the test above, this spawns each kind of call, which compiles only if its future is `Send`.
#[tokio::test]
async fn calls_can_be_spawned() {
    let world = World::standalone().await;
    let builder = world.builder();
    let url = world.url();
    let calls = async move {
        let toolkit = builder.connect(&url).await?;
        let topic = toolkit.events("events").await?;
        topic.enqueue(&reading(1.0)).await?;
        topic.enqueue_json("reading", b"{}").await?;
        topic.flush().await?;

        let sums = toolkit.requests::<u32, u32>("sums").await?.timeout(crate::world::TIMEOUT);
        let mut responder = sums.responder().await?;
        tokio::spawn(async move {
            responder.recv().await.unwrap().respond(&2).await?;
            responder.recv().await.unwrap().fail("no").await
        });
        assert_eq!((sums.first(&1).await?, sums.gather(&1).await?.failures.len()), (2, 1));

        let (map, set) = (toolkit.map::<String, i64>("map").await?, toolkit.set::<String>("set").await?);
        let (value, list) = (toolkit.value::<i64>("value").await?, toolkit.list::<String>("list").await?);
        let mut changes = map.watch();
        map.incr("a".into(), 1).await?;
        assert!(changes.recv().await?.is_addition());
        assert_eq!(map.remove_if(|key, _| key == "a").await?, 1);
        set.insert("a".into()).await?;
        assert_eq!((set.remove("b").await?, set.remove_if(|_| true).await?), (false, 1));
        assert_eq!((value.update(|_| 1).await?, value.take().await?), (1, Some(1)));
        list.push_front("a".into()).await?;
        list.replace_at(0, "b".into()).await?;
        assert_eq!((list.remove_if(|it| it == "a").await?, list.remove_at(0).await?.is_some()), (0, true));
        tokio::try_join!(list.clear(), map.flush(), set.sync())?;
        assert!(toolkit.inspect("map").await?.is_some() && toolkit.delete("map").await?);

        let cache = toolkit.cache::<String, u32>("cache", HOUR).near(1 << 20).await?;
        cache.get_or_load("a", || async { anyhow::Ok(Some(1)) }).await?;
        assert!(toolkit.peek_cache("cache", "a").await?.is_some());
        tokio::try_join!(cache.invalidate("a"), cache.clear())?;

        let words = toolkit.indexed_cache("words", HOUR, String::clone).index("length", String::len).await?;
        let some = ["a".to_owned(), "b".to_owned()];
        words.upsert_all(&some).await?;
        words.upsert_all(some.iter()).await?;
        words.get_or_load("cc", || async { anyhow::Ok(Some("cc".into())) }).await?;
        words.find_or_load("length", &3, || async { anyhow::Ok(vec!["ddd".into()]) }).await?;
        assert_eq!((words.find("length", &1).await?.len(), words.find_if(|_| true).await?.len()), (2, 4));
        assert!(words.remove("a").await?);
        assert_eq!((words.remove_by("length", &2).await?, words.remove_if(|it| it == "b").await?), (1, 1));
        anyhow::Ok(words.clear().await?)
    };
    soon(tokio::spawn(calls)).await.unwrap().unwrap();
}
