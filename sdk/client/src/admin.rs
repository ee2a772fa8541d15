//! Creates, changes and describes streams and groups.

use std::sync::Arc;

use rsc_protocol::http::{
    Adopt, Adoption, Change, Cluster, Create, Credentials, Group, GroupShards, Groups, Health, Login,
    Migration, Migrations, Routing, Scale, Scaled, Stream, StreamShards, Streams, Update,
};
use rsc_protocol::{KeyLayout, StartFrom};

use crate::transport::{Request, Transport};
use crate::{Error, Result};

/// The coordinator's API, from [`Client::admin`](crate::Client::admin). It needs no Redis connection.
///
/// A change is retried under one request id, so it acts once. That goes on through an election, and while Redis is
/// slow, until the client's timeout. If its future is dropped, or it fails because the coordinators, their quorum
/// or Redis are down, it may or may not have been made.
#[derive(Clone)]
pub struct Admin {
    pub(crate) transport: Arc<Transport>,
}

impl Admin {
    /// Gets a token for a user. The client's own identity stays as it is.
    pub async fn login(&self, username: &str, password: &str) -> Result<Login> {
        let credentials = Credentials { username: username.into(), password: password.into() };
        self.transport.call(&Request::new(&["auth", "login"]).post(&credentials)).await
    }

    /// One node's view of the cluster. It answers without a quorum.
    pub async fn cluster(&self) -> Result<Cluster> {
        self.transport.cluster().await
    }

    /// The health of Redis and of the leader's duties, with the losses of data so far.
    pub async fn health(&self) -> Result<Health> {
        self.transport.call(&Request::new(&["monitoring", "health"])).await
    }

    /// Every stream, by name.
    pub async fn streams(&self) -> Result<Vec<Stream>> {
        Ok(self.transport.call::<Streams>(&Request::new(&["streams"])).await?.streams)
    }

    /// Creates a stream, and returns once Redis has it. On a Redis Cluster the key layout is `balanced`
    /// unless `options` names one.
    pub async fn create_stream(&self, stream: &str, options: Create) -> Result<Stream> {
        let request = Request::stream(&stream.parse()?, &[]);
        self.transport.call(&request.post(&self.with_layout(options).await?)).await
    }

    /// Takes over the keys `stream:0`, `stream:1`, … that another program made, with their Redis groups where
    /// they stand. With `options.dry_run` it only checks and counts.
    pub async fn adopt_stream(&self, stream: &str, options: Adopt) -> Result<Adoption> {
        self.transport.call(&Request::stream(&stream.parse()?, &["adopt"]).post(&options)).await
    }

    /// Describes a stream.
    pub async fn stream(&self, stream: &str) -> Result<Stream> {
        self.transport.call(&Request::stream(&stream.parse()?, &[])).await
    }

    /// A stream with the place and size of each shard in Redis, and their sums by primary.
    pub async fn stream_shards(&self, stream: &str) -> Result<StreamShards> {
        self.transport.call(&Request::stream(&stream.parse()?, &["shards"])).await
    }

    /// Changes the settings that `update` names. Running producers and consumers need no restart.
    pub async fn update_stream(&self, stream: &str, update: Update) -> Result<Stream> {
        self.transport.call(&Request::stream(&stream.parse()?, &[]).patch(&update)).await
    }

    /// Deletes a stream with its groups and records. With live members it needs `change.force`.
    pub async fn delete_stream(&self, stream: &str, change: Change) -> Result<Stream> {
        self.transport.call(&Request::stream(&stream.parse()?, &[]).delete(&change)).await
    }

    /// Starts a reshard to `shards` shards. Follow it with [`Self::migration`].
    pub async fn scale(&self, stream: &str, shards: u32, change: Change) -> Result<Scaled> {
        let scale =
            Scale { target_shard_count: shards, requested_by: change.requested_by, reason: change.reason };
        self.transport.call(&Request::stream(&stream.parse()?, &["scale"]).post(&scale)).await
    }

    /// A stream's recent reshards.
    pub async fn migrations(&self, stream: &str) -> Result<Migrations> {
        self.transport.call(&Request::stream(&stream.parse()?, &["migrations"])).await
    }

    /// One reshard.
    pub async fn migration(&self, stream: &str, id: &str) -> Result<Migration> {
        self.transport.call(&Request::stream(&stream.parse()?, &["migrations", reshard_id(id)?])).await
    }

    /// Brings back the shard count from before the stream's latest reshard, which `id` must name.
    pub async fn rollback(&self, stream: &str, id: &str, change: Change) -> Result<Migration> {
        let request = Request::stream(&stream.parse()?, &["migrations", reshard_id(id)?, "rollback"]);
        self.transport.call(&request.post(&change)).await
    }

    /// The shards that producers write to.
    pub async fn routing(&self, stream: &str) -> Result<Routing> {
        self.transport.call(&Request::stream(&stream.parse()?, &["producer-routing"])).await
    }

    /// A stream's groups, by name.
    pub async fn groups(&self, stream: &str) -> Result<Vec<Group>> {
        Ok(self.transport.call::<Groups>(&Request::stream(&stream.parse()?, &["groups"])).await?.groups)
    }

    /// Creates a group, and its stream too if that is new. The group starts at the earliest record unless
    /// `options` says otherwise.
    pub async fn create_group(&self, stream: &str, group: &str, mut options: Create) -> Result<Group> {
        let request = Request::group(&stream.parse()?, &group.parse()?, &[]);
        options.start_from.get_or_insert(StartFrom::Earliest);
        self.transport.call(&request.post(&self.with_layout(options).await?)).await
    }

    /// Describes a group.
    pub async fn group(&self, stream: &str, group: &str) -> Result<Group> {
        self.transport.call(&Request::group(&stream.parse()?, &group.parse()?, &[])).await
    }

    /// A group with the owner, position and lag of each shard.
    pub async fn group_shards(&self, stream: &str, group: &str) -> Result<GroupShards> {
        self.transport.call(&Request::group(&stream.parse()?, &group.parse()?, &["shards"])).await
    }

    /// Deletes a group. With live members it needs `change.force`.
    pub async fn delete_group(&self, stream: &str, group: &str, change: Change) -> Result<Group> {
        self.transport.call(&Request::group(&stream.parse()?, &group.parse()?, &[]).delete(&change)).await
    }

    pub(crate) async fn with_layout(&self, mut options: Create) -> Result<Create> {
        if options.key_layout.is_none() {
            // A shard's key never changes, so a guess would last for the stream's life.
            let clustered = self.transport.redis_is_cluster().await?;
            options.key_layout = Some(if clustered { KeyLayout::Balanced } else { KeyLayout::Plain });
        }
        Ok(options)
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

/// A URL drops these segments, which would make the request mean another route.
fn reshard_id(id: &str) -> Result<&str> {
    match id {
        "" | "." | ".." => Err(Error::Config(format!("invalid reshard id {id:?}"))),
        _ => Ok(id),
    }
}
