//! The shipped dashboards and alert rules, against Prometheus and three live nodes.
//!
//! The test plays Grafana's part: it fills in each dashboard's variables and makes each panel's requests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rsc_testkit::{Port, Process, eventually_ok};
use serde_json::{Value, json};

use crate::world::World;

const PASSWORD: &str = "the monitor's password";

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docker/monitoring").join(name)
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[derive(Default)]
struct Variables(BTreeMap<String, String>);

impl Variables {
    fn fill(&self, template: &Value) -> String {
        let mut filled = text(template).replace("$__rate_interval", "1m");
        for (name, value) in &self.0 {
            filled = filled.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
        }
        assert!(!filled.contains('$'), "{filled} has a variable that its dashboard lacks");
        filled
    }
}

struct Grafana {
    http: reqwest::Client,
    coordinator: String,
    prometheus: Port,
    _process: Process,
}

impl Grafana {
    /// Starts Prometheus on the shipped configuration, with this world's addresses and a quicker pace.
    fn start(world: &World, coordinator: String) -> Self {
        let nodes = Vec::from_iter(world.coordinators.nodes().iter().map(|node| node.address().to_string()));
        let config = read(shipped("prometheus.yaml"))
            .replace("coordinator-1:8080, coordinator-2:8080, coordinator-3:8080", &nodes.join(", "))
            .replace("/secrets/monitor/password", "password")
            .replace("[alerts.yaml]", &format!("[{:?}]", shipped("alerts.yaml")))
            .replace(": 5s", ": 1s")
            .replace(": 15s", ": 1s");
        assert!(!config.contains("coordinator-"), "{config}");
        std::fs::write(world.path("prometheus.yaml"), config).unwrap();
        std::fs::write(world.path("password"), format!("{PASSWORD}\n")).unwrap();
        let prometheus = Port::reserve().unwrap();
        let mut command = Command::new("prometheus");
        command
            .current_dir(world.path(""))
            .args(["--config.file=prometheus.yaml", "--storage.tsdb.path=series"]);
        command.arg(format!("--web.listen-address={}", prometheus.address()));
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { http, coordinator, prometheus, _process: world.sandbox.spawn("prometheus", command).unwrap() }
    }

    async fn get(request: reqwest::RequestBuilder) -> Result<Value> {
        let reply = request.send().await?;
        ensure!(reply.status().is_success(), "{} {}", reply.url().clone(), reply.text().await?);
        Ok(reply.json().await?)
    }

    async fn api(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        let url = format!("http://{}/api/v1/{path}", self.prometheus.address());
        Ok(Self::get(self.http.get(url).query(query)).await?["data"].take())
    }

    /// At least one series, and a number in each.
    async fn series(&self, query: &str) -> Result<Vec<Value>> {
        let series = items(&self.api("query", &[("query", query)]).await?["result"]).to_vec();
        ensure!(!series.is_empty() && series.iter().all(|it| it["value"][1] != "NaN"), "no data for {query}");
        Ok(series)
    }

    /// The rows of an Infinity query. Each of its columns must have a value of its type in one of them.
    async fn rows(&self, query: &Value, variables: &Variables) -> Result<Vec<Value>> {
        let params = items(&query["url_options"]["params"]).iter();
        let params = Vec::from_iter(params.map(|it| (text(&it["key"]), variables.fill(&it["value"]))));
        let request = self.http.get(self.coordinator.clone() + text(&query["url"])).query(&params);
        let rows = Self::get(request.basic_auth("monitor", Some(PASSWORD))).await?;
        for column in items(&query["columns"]) {
            let fits = |value: &Value| match text(&column["type"]) {
                "number" => value.is_number(),
                "boolean" => value.is_boolean(),
                "timestamp" => value.as_str().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok()),
                _ => value.is_string(),
            };
            let found = items(&rows).iter().any(|row| fits(&row[text(&column["selector"])]));
            ensure!(found, "{} has no {column} in {}", query["url"], rows[0]);
        }
        Ok(items(&rows).to_vec())
    }

    /// Each variable as it is when the dashboard is first opened.
    async fn variables(&self, dashboard: &Value) -> Result<Variables> {
        let mut variables = Variables::default();
        for variable in items(&dashboard["templating"]["list"]) {
            let query = &variable["query"];
            let value = match text(&variable["type"]) {
                "query" if query.is_object() => {
                    self.rows(&query["infinityQuery"], &variables).await?[0]["value"].take()
                }
                "query" => {
                    let call = variables.fill(query);
                    let arguments = call.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')'));
                    let (series, label) =
                        arguments.and_then(|it| it.rsplit_once(", ")).context("no labels")?;
                    let mut series = self.series(series).await?;
                    series.sort_by_key(|it| it["metric"][label].to_string());
                    variable.get("allValue").unwrap_or(&series[0]["metric"][label]).clone()
                }
                _ => text(query).split(',').next().into(),
            };
            variables.0.insert(text(&variable["name"]).into(), text(&value).into());
        }
        Ok(variables)
    }

    /// What each panel of a dashboard shows, by title.
    async fn open(&self, dashboard: &Value) -> Result<Value> {
        let (variables, mut shown) = (self.variables(dashboard).await?, json!({}));
        for panel in items(&dashboard["panels"]) {
            variables.fill(&panel["datasource"]["uid"]);
            let mut results = Vec::new();
            for target in items(&panel["targets"]) {
                results.extend(match target.get("expr") {
                    Some(query) => self.series(&variables.fill(query)).await?,
                    None => self.rows(target, &variables).await?,
                });
            }
            shown[text(&panel["title"])] = results.into();
        }
        Ok(shown)
    }
}

#[tokio::test]
async fn every_panel_has_data_and_a_group_counts_once_under_any_leader() {
    let world = World::start(3).await;
    world.feed("user add monitor --role READ --password-stdin", PASSWORD).await.ok();
    let follower = world.coordinators.followers().await.unwrap()[0];
    let grafana = Grafana::start(&world, follower.url());
    world.redis.call::<()>(&["CONFIG", "SET", "maxmemory", "1gb"]).await.unwrap();
    let file = "stream = [{ name = 's', shards = 2, group = [{ name = 'stuck' }, { name = 'unread' }] }]";
    world.feed("apply -", file).await.ok();
    world.run("category create vault --shards 1").await.ok();
    world.produce(0..60).await;
    let _consumer =
        world.command("consume s --group stuck --exec false").stderr(Stdio::null()).spawn().unwrap();

    let mut dashboards = BTreeMap::new();
    for file in std::fs::read_dir(shipped("dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_str(&read(file.unwrap().path())).unwrap();
        eventually_ok(text(&dashboard["title"]), async || grafana.open(&dashboard).await).await;
        dashboards.insert(text(&dashboard["uid"]).to_owned(), dashboard);
    }
    let all = json!(dashboards).to_string();
    for link in all.split("\"/d/").skip(1) {
        assert!(dashboards.contains_key(link.split_once('?').unwrap().0), "{link:.40}");
    }

    let explorer = &dashboards["rsc-messages"];
    let (mut variables, query) =
        (grafana.variables(explorer).await.unwrap(), &explorer["panels"][0]["targets"][0]);
    let newest = grafana.rows(query, &variables).await.unwrap();
    variables.0.insert("cursor".into(), text(&newest[0]["pageNextCursor"]).into());
    let older = grafana.rows(query, &variables).await.unwrap();
    let payloads =
        std::collections::BTreeSet::from_iter(newest.iter().chain(&older).map(|row| text(&row["payload"])));
    assert_eq!(payloads.len(), 50);

    // A shard's link leads to the record that holds the group up: here the shard's first.
    let group = grafana.open(&dashboards["rsc-group"]).await.unwrap();
    let shard = &group["Shards"][0];
    let index = shard["shardIndex"].to_string();
    let link = [
        ("shard", index.as_str()),
        ("direction", "FORWARD"),
        ("limit", "2"),
        ("cursor", text(&shard["groupLastDeliveredId"])),
    ];
    variables.0.extend(link.map(|(name, value)| (name.into(), value.into())));
    assert_eq!(grafana.rows(query, &variables).await.unwrap()[0]["recordId"], shard["firstRecordId"]);

    // A rule on a series that does not exist would pass its own test, and never fire.
    for rest in read(shipped("alerts.yaml")).split("redis_stream_coord_").skip(1) {
        let name = format!("redis_stream_coord_{}", rest.split(['[', ')']).next().unwrap());
        if !name.contains("\"5..\"") {
            eventually_ok(&name, async || grafana.series(&name).await).await;
        }
    }
    eventually_ok("the alerts for both groups", async || {
        grafana.series("ALERTS{alertname='RscRecordStuck', group='stuck'}").await?;
        grafana.series("ALERTS{alertname='RscGroupUnread', group='unread'}").await
    })
    .await;

    let mut leaders = vec![world.coordinators.leader().await.unwrap()];
    leaders.extend(world.coordinators.followers().await.unwrap().first());
    for leader in leaders {
        eventually_ok("each group to count once", async || {
            if world.coordinators.leader().await?.id() != leader.id() {
                world.run(&format!("cluster transfer-leader {}", leader.id())).await;
            }
            let raw = grafana.series("redis_stream_coord_group_lag{group='stuck'}").await?;
            ensure!(
                raw.len() == 1 && raw[0]["metric"]["instance"] == leader.address().to_string(),
                "{raw:?}"
            );
            let shown = grafana.open(&dashboards["rsc-overview"]).await?;
            let stats = json!(
                ["Groups", "Total lag", "Groups with a fault"].map(|title| &shown[title][0]["value"][1])
            );
            ensure!(stats == json!(["2", "120", "1"]), "{stats}");
            Ok(())
        })
        .await;
    }
}

#[test]
fn the_rules_pass_promtool_and_each_has_a_case_and_a_page() {
    for args in [["check", "rules", "alerts.yaml"], ["test", "rules", "alerts.test.yaml"]] {
        let output = Command::new("promtool").args(args).current_dir(shipped("")).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
    let (rules, cases) = (read(shipped("alerts.yaml")), read(shipped("alerts.test.yaml")));
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name} never fires in a test");
        let pointer = rule.lines().find_map(|line| line.trim().strip_prefix("runbook: ")).unwrap();
        let (page, anchor) = pointer.split_once('#').unwrap();
        let page = read(shipped("../..").join(page)).to_lowercase().replace(' ', "-").replace('\'', "");
        assert!(page.contains(&format!("#-{anchor}\n")), "{name} points at {pointer}");
    }
}
