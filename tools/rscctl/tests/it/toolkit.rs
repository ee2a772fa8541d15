//! `rscctl events` and `rscctl structure`, with Redis alone.

use std::time::Duration;

use rsc_testkit::{Redis, Sandbox};
use rsc_toolkit::Toolkit;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::world::{feed, records, rscctl, wait_for};

struct Shop(Redis, Sandbox);

impl Shop {
    async fn start() -> Self {
        Self(Redis::start().await.unwrap(), Sandbox::new().unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = rscctl(&self.1, line);
        command.env("RSC_REDIS", self.0.url()).env("RSC_NAMESPACE", "shop");
        command
    }
}

#[tokio::test]
async fn published_events_are_tailed_up_to_a_bad_line() {
    let shop = Shop::start().await;
    let mut tails = ["--json --max 4", "--type note --max 1"]
        .map(|flags| shop.command(&format!("events tail news {flags}")).spawn().unwrap());
    for tail in &mut tails {
        let mut line = String::new();
        BufReader::new(tail.stderr.as_mut().unwrap()).read_line(&mut line).await.unwrap();
        assert_eq!(line, "Waiting for events.\n");
    }

    let lines = "\u{feff}{\"n\":1}\r\n\r\n12345678901234567890123\r\nthree\r\n4\r\n";
    feed(shop.command("events publish news tick"), lines)
        .await
        .fails_with("line 4: ")
        .fails_with("published 2 events");
    let mut pretty = shop.command("events publish news note");
    pretty.arg("[\n\"\u{9b}\"\n]");
    assert_eq!(feed(pretty, "").await.ok(), "Published 1 event.\n");
    assert_eq!(
        feed(shop.command("events publish news tick -5 --json"), "").await.json(),
        json!({ "published": 1 })
    );

    let [all, notes] = tails;
    let all = wait_for(all).await.ok();
    assert!(all.contains(r#""event":12345678901234567890123}"#), "{all}");
    let events = records(&all);
    let shown = [0, 2, 3].map(|n| json!([events[n]["sequence"], events[n]["type"], events[n]["event"]]));
    assert_eq!(
        shown,
        [json!([1, "tick", { "n": 1 }]), json!([3, "note", ["\u{9b}"]]), json!([4, "tick", -5])]
    );
    assert!(wait_for(notes).await.ok().ends_with("  note  [ \"\\u009b\" ]\n"));
}

#[tokio::test]
async fn each_structure_is_shown_and_a_wrong_name_creates_nothing() {
    let shop = Shop::start().await;
    let show = async |line: &str| feed(shop.command(&format!("structure show {line}")), "").await;
    show("prices").await.fails_with(r#"the namespace "shop" has no structure "prices""#);
    assert_eq!(shop.0.call::<u32>(&["DBSIZE"]).await.unwrap(), 0);

    let toolkit = Toolkit::connect(&shop.0.url(), "shop").await.unwrap();
    toolkit.map("prices").await.unwrap().insert("tea".to_owned(), 300).await.unwrap();
    toolkit.list("jobs").await.unwrap().push_back("pack it".to_owned()).await.unwrap();
    toolkit.set("users").await.unwrap().insert(7).await.unwrap();
    toolkit.value("open").await.unwrap().set(true).await.unwrap();
    toolkit.events("news").await.unwrap();

    assert_eq!(show("prices").await.ok(), "KEY    VALUE\n\"tea\"  300\n");
    assert_eq!(
        show("prices --json").await.json(),
        json!({ "kind": "map", "entries": [{ "key": "tea", "value": 300 }] })
    );
    assert_eq!(show("jobs --json").await.json(), json!({ "kind": "list", "elements": ["pack it"] }));
    assert_eq!(show("users --json").await.json(), json!({ "kind": "set", "members": [7] }));
    assert_eq!(show("open").await.ok(), "true\n");
    show("open -n other").await.fails_with("no structure");
    show("news").await.fails_with(r#"is of the kind "events""#);
}

#[tokio::test]
async fn a_cache_entry_is_shown_with_its_time() {
    let shop = Shop::start().await;
    let show = async |line: &str| feed(shop.command(&format!("cache show {line}")), "").await;
    let (toolkit, hour) = (Toolkit::connect(&shop.0.url(), "shop").await.unwrap(), Duration::from_secs(3600));
    toolkit.cache::<String, u32>("prices", hour).await.unwrap().put("tea", &300).await.unwrap();
    toolkit.cache::<u32, bool>("orders", hour).await.unwrap().put(&7, &true).await.unwrap();

    let tea = show("prices tea --json").await.json();
    assert_eq!(tea["value"], 300);
    assert!((3_000_000..=3_600_000).contains(&tea["expiresInMs"].as_u64().unwrap()), "{tea}");
    show("prices coffee").await.fails_with(r#"has an entry for "coffee""#);
    show("orders 7").await.fails_with("add --json-key");
    show("orders seven --json-key").await.fails_with("the key is not JSON");
    assert!(show("orders 7 --json-key").await.ok().starts_with("Value:       true\nExpires in:  "));
}
