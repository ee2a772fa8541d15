//! The description of the API, its copy in docs/, and the pages that show it.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::Value;

use crate::harness::{World, send};

const COPY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");

#[tokio::test]
async fn the_description_has_examples_and_errors_and_its_copy_is_current() {
    let world = World::start(1).await;
    let api = world.first();
    let docs = send(api.bare(Method::GET, "/v3/api-docs")).await.expect(200);
    if std::env::var_os("RSC_WRITE_OPENAPI").is_some() {
        std::fs::write(COPY, format!("{docs:#}\n")).unwrap();
    }

    let (mut ids, tags) = (BTreeSet::new(), docs["tags"].as_array().unwrap());
    for operation in
        docs["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values())
    {
        let id = operation["operationId"].as_str().unwrap();
        assert!(ids.insert(id), "{id} is used twice");
        assert!(operation["summary"].is_string() && operation["responses"]["default"].is_object(), "{id}");
        assert!(
            tags.iter().any(|tag| tag["name"] == operation["tags"][0]),
            "the tag of {id} is not described"
        );
        for message in
            operation["responses"].as_object().unwrap().values().chain(operation.get("requestBody"))
        {
            let shared = message["$ref"].as_str().map(|path| docs.pointer(&path[1..]).unwrap());
            if *message == operation["responses"]["101"] {
                continue;
            }
            let bodies = shared.unwrap_or(message)["content"].as_object().unwrap();
            assert!(
                bodies.values().all(|body| !body["example"].is_null()),
                "{id} lacks an example: {message}"
            );
        }
    }
    let version_1 = "getMonitoringSession getCoordinatorCompatibility listCoordinatorGroups getMonitoringGroup \
        listGroupMembers getGroupAssignments getConsumptionProgress listReshardingMigrations getStreamShardOffsets \
        getStreamShardMessages listGrafanaGroups listGrafanaMemberRows listGrafanaShardRows \
        listGrafanaAssignmentRows listGrafanaMessageRows listGrafanaStreamOptions listGrafanaConsumerGroupOptions \
        listGrafanaShardOptions";
    version_1.split(' ').for_each(|id| assert!(ids.contains(id), "{id} is missing"));

    let copy: Value = serde_json::from_str(&std::fs::read_to_string(COPY).unwrap()).unwrap();
    assert!(copy == docs, "docs/openapi.json is not what the code describes; run `make openapi`");

    for page in ["/scalar", "/scalar/scalar.js", "/scalar/start.js", "/swagger-ui.html"] {
        let answer = send(api.bare(Method::GET, page)).await;
        assert!(answer.status == 200 && !answer.text.is_empty(), "{page}");
        assert!(
            answer.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'self';")
        );
    }
}
