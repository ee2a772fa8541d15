//! The admin calls that an application needs, by the names of [`rsc::Admin`]'s methods.
//!
//! The arguments are one JSON object: `stream` and `group` where the method has them, and the rest as `body`. Bodies and
//! results have the form of the HTTP API.

use futures_util::TryFutureExt;
use rsc::api::{Change, LetterId, MigrationState, Scaled};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Kind, Result};
use crate::limits::{PAGE_ITEMS, RESHARD_POLL};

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

/// The body of `dead_letters` and `held_keys`, whose result is one array.
#[derive(Deserialize)]
struct Listing {
    limit: usize,
}

impl Listing {
    async fn pages<T, C, F>(self, page: impl Fn(Option<C>, usize) -> F) -> rsc::Result<Vec<T>>
    where
        F: Future<Output = rsc::Result<(Vec<T>, Option<C>)>>,
    {
        let (mut found, mut after) = (Vec::new(), None);
        while found.len() < self.limit {
            let (items, next) = page(after, PAGE_ITEMS.min(self.limit - found.len())).await?;
            found.extend(items);
            after = next;
            if after.is_none() {
                break;
            }
        }
        Ok(found)
    }
}

/// The body of `scale`.
#[derive(Deserialize)]
struct Scale {
    shards: u32,
    /// Whether to return only once producers use the new shards.
    wait: bool,
}

async fn scale(admin: &rsc::Admin, stream: &str, Scale { shards, wait }: Scale) -> Result<Scaled> {
    use MigrationState::{Active, Preparing, RolledBack, RollingBack};
    let mut scaled = admin.scale(stream, shards, Change::default()).await?;
    for reshard in scaled.migrations.iter_mut().filter(|_| wait) {
        while matches!(reshard.state, Preparing | Active | RollingBack) {
            tokio::time::sleep(RESHARD_POLL).await;
            *reshard = admin.migration(stream, &reshard.resharding_id).await?;
        }
        if reshard.state == RolledBack {
            let cause = reshard.failure.as_deref().unwrap_or("on request");
            return Err(Error::new(Kind::Refused, format!("the reshard was rolled back: {cause}")));
        }
    }
    Ok(scaled)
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
        "scale" => json(Ok(scale(&admin, stream, read(body)?).await?)),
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
            let page = |after, limit| {
                admin.dead_letters(stream, group, after, limit).map_ok(|page| (page.letters, page.next))
            };
            json(read::<Listing>(body)?.pages(page).await)
        }
        "dead_letter" => json(admin.dead_letter(stream, group, read(body)?).await),
        "redrive" => json(admin.redrive(stream, group, &read::<Vec<LetterId>>(body)?).await),
        "purge" => json(admin.purge(stream, group, &read::<Vec<LetterId>>(body)?).await),
        "held_keys" => {
            let admin = &admin;
            let page = |after: Option<String>, limit| async move {
                let page = admin.held_keys(stream, group, after.as_deref(), limit).await?;
                Ok((page.keys, page.next))
            };
            json(read::<Listing>(body)?.pages(page).await)
        }
        "retry_held_key" => json(admin.retry_held_key(stream, group, &read(body)?).await),
        "skip_held_key" => json(admin.skip_held_key(stream, group, &read(body)?).await),
        "create_category" => json(admin.create_category(stream, read(body)?).await),
        "categories" => json(admin.categories().await),
        "category" => json(admin.category(stream).await),
        "delete_category" => json(admin.delete_category(stream, read(body)?).await),
        "health" => json(admin.health().await),
        _ => Err(Error::new(Kind::Config, format!("there is no admin call {method:?}"))),
    }
}
