//! The routes. A handler takes its checked caller as its argument, parses the input, calls the service layer and
//! shapes the reply. Bad input is refused before the leader or Redis is needed.

mod categories;
mod cluster;
mod describe;
mod grafana;
mod groups;
mod health;
mod heartbeat;
mod held_keys;
pub(super) mod internal;
mod letters;
mod messages;
mod monitoring;
mod monitoring_query;
mod multiplex;
mod producers;
mod reshards;
mod streams;
mod users;
mod version_1;
mod version_1_rows;

use std::sync::Arc;

use rsc_protocol::http::PREFIX;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::app::App;

macro_rules! router {
    ($($module:ident: $($handler:ident),+;)*) => {
        OpenApiRouter::new()$($(.routes(describe::with_roles($module::$handler, routes!($module::$handler))))+)*
    };
}

/// Every public route.
pub(super) fn all() -> OpenApiRouter<Arc<App>> {
    let api = router! {
        users: login, session, change_own_password, rotate_token_key, list, add, remove, set_roles, set_password;
        cluster: get, list_nodes, add_node, replace_node, remove_node, transfer_leader, back_up;
        health: get;
        streams: list, create, get, update, delete, adopt, terraform_state, shards, routing, routing_by_group;
        categories: list, create, get, delete;
        groups: list, create, get, update, delete, shards, seek, pause, resume, evict;
        letters: skip, list, open, redrive, purge;
        held_keys: list, retry, skip;
        producers: list, forget;
        heartbeat: heartbeat;
        multiplex: open;
        reshards: scale_stream, scale_by_group, list, get, get_by_group, roll_back, roll_back_by_group;
        monitoring: overview, stream, group, shard_for_key, scale_preview;
        version_1: compatibility, list, get, members, assignments, consumption, migrations, offsets;
        messages: of_stream, of_shard, for_grafana, generations;
        grafana: groups, members, shards, assignments, stream_options, group_options, shard_options;
    };
    let root = router! { health: scrape; };
    root.routes(routes!(health::live)).routes(routes!(health::ready)).nest(PREFIX, api)
}
