//! The admin calls that an application needs, by the names of [`rsc::Admin`]'s methods.
//!
//! The arguments are one JSON object: `stream` and `group` where the method has them, and the rest as `body`. Bodies and
//! results have the form of the HTTP API.

use rsc::api::{Change, LetterId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Kind, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    #[serde(default)]
    stream: String,
    #[serde(default)]
    group: String,
    #[serde(default)]
    body: Value,
}

/// The body of `dead_letters` and `held_keys`.
#[derive(Deserialize)]
struct Page<T> {
    after: Option<T>,
    limit: usize,
}

fn read<T: DeserializeOwned>(body: Value) -> Result<T> {
    let body = if body.is_null() { Value::Object(Default::default()) } else { body };
    serde_path_to_error::deserialize(body).map_err(|error| Error::new(Kind::Config, error))
}

fn json(result: rsc::Result<impl Serialize>) -> Result<String> {
    serde_json::to_string(&result?).map_err(|error| Error::new(Kind::Internal, error))
}

pub(crate) async fn call(admin: rsc::Admin, method: &str, arguments: Arguments) -> Result<String> {
    let Arguments { stream, group, body } = arguments;
    let (stream, group) = (stream.as_str(), group.as_str());
    match method {
        "streams" => json(admin.streams().await),
        "stream" => json(admin.stream(stream).await),
        "create_stream" => json(admin.create_stream(stream, read(body)?).await),
        "update_stream" => json(admin.update_stream(stream, read(body)?).await),
        "delete_stream" => json(admin.delete_stream(stream, read(body)?).await),
        "scale" => json(admin.scale(stream, read(body)?, Change::default()).await),
        "migration" => json(admin.migration(stream, &read::<String>(body)?).await),
        "groups" => json(admin.groups(stream).await),
        "group" => json(admin.group(stream, group).await),
        "group_shards" => json(admin.group_shards(stream, group).await),
        "create_group" => json(admin.create_group(stream, group, read(body)?).await),
        "update_group" => json(admin.update_group(stream, group, &read(body)?).await),
        "delete_group" => json(admin.delete_group(stream, group, read(body)?).await),
        "seek" => json(admin.seek(stream, group, read(body)?).await),
        "pause" => json(admin.pause(stream, group).await),
        "resume" => json(admin.resume(stream, group).await),
        "evict" => json(admin.evict(stream, group, &read::<String>(body)?).await),
        "skip" => json(admin.skip(stream, group, read(body)?).await),
        "dead_letters" => {
            let Page { after, limit } = read(body)?;
            json(admin.dead_letters(stream, group, after, limit).await)
        }
        "dead_letter" => json(admin.dead_letter(stream, group, read(body)?).await),
        "redrive" => json(admin.redrive(stream, group, &read::<Vec<LetterId>>(body)?).await),
        "purge" => json(admin.purge(stream, group, &read::<Vec<LetterId>>(body)?).await),
        "held_keys" => {
            let Page::<String> { after, limit } = read(body)?;
            json(admin.held_keys(stream, group, after.as_deref(), limit).await)
        }
        "retry_held_key" => json(admin.retry_held_key(stream, group, &read(body)?).await),
        "skip_held_key" => json(admin.skip_held_key(stream, group, &read(body)?).await),
        "create_category" => json(admin.create_category(stream, read(body)?).await),
        "categories" => json(admin.categories().await),
        "category" => json(admin.category(stream).await),
        "delete_category" => json(admin.delete_category(stream, read(body)?).await),
        "cluster" => json(admin.cluster().await),
        "health" => json(admin.health().await),
        _ => Err(Error::new(Kind::Config, format!("there is no admin call {method:?}"))),
    }
}
