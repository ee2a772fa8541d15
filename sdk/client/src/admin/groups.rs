//! Creates, describes, moves and pauses groups.

use rsc_protocol::http::{Change, Create, ErrorCode, Group, GroupShards, Groups, Seek, Sought, UpdateGroup};
use rsc_protocol::{GroupOrder, MemberId, StartFrom};
use serde_json::json;

use super::handle::Admin;
use super::streams::{has_later_settings, old_leader};
use crate::error::Result;
use crate::transport::request::Request;

pub(super) fn group_request(stream: &str, group: &str, rest: &[&str]) -> Result<Request> {
    Ok(Request::group(&stream.parse()?, &group.parse()?, rest))
}

impl Admin {
    /// A stream's groups, by name.
    pub async fn groups(&self, stream: &str) -> Result<Vec<Group>> {
        Ok(self.coordinators.call::<Groups>(&Request::stream(&stream.parse()?, &["groups"])).await?.groups)
    }

    /// Creates a group, and its stream too if that is new. The group starts at the earliest record, and is ordered by
    /// shard, unless `options` says otherwise.
    ///
    /// ```no_run
    /// # async fn example(admin: rsc::Admin) -> rsc::Result<()> {
    /// let by_key = rsc::api::Create { order: Some(rsc::GroupOrder::Key), ..Default::default() };
    /// admin.create_group("orders", "billing", by_key).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_group(&self, stream: &str, group: &str, mut options: Create) -> Result<Group> {
        let request = group_request(stream, group, &[])?;
        options.start_from.get_or_insert(StartFrom::Earliest);
        let options = self.with_layout(options).await?;
        // A stream that exists keeps its settings, whatever the leader's release.
        let needs_check = has_later_settings(&options)
            && self.stream(stream).await.is_err_and(|error| error.code() == Some(ErrorCode::StreamNotFound));
        let created: Group = self.coordinators.call(&request.post(&options)).await?;
        if needs_check {
            self.check_created(stream, &options).await?;
        }
        if (options.order, created.order) == (Some(GroupOrder::Key), GroupOrder::Shard) {
            let what =
                format!("created group `{group}` ordered by shard, as it does not know the order `key`");
            return Err(old_leader(&what, "update the group"));
        }
        Ok(created)
    }

    /// Changes a group's order, lease or rebalance timeout, also while it runs.
    pub async fn update_group(&self, stream: &str, group: &str, update: &UpdateGroup) -> Result<Group> {
        match self.coordinators.call(&group_request(stream, group, &[])?.patch(update)).await {
            Err(error) if error.code() == Some(ErrorCode::MethodNotAllowed) => {
                Err(old_leader("cannot change a group's settings", "try again"))
            }
            reply => reply,
        }
    }

    /// Describes a group.
    pub async fn group(&self, stream: &str, group: &str) -> Result<Group> {
        self.coordinators.call(&group_request(stream, group, &[])?).await
    }

    /// A group with the owner, position and lag of each shard.
    pub async fn group_shards(&self, stream: &str, group: &str) -> Result<GroupShards> {
        self.coordinators.call(&group_request(stream, group, &["shards"])?).await
    }

    /// Deletes a group. With live members it needs `change.force`.
    pub async fn delete_group(&self, stream: &str, group: &str, change: Change) -> Result<Group> {
        self.coordinators.call(&group_request(stream, group, &[])?.delete(&change)).await
    }

    /// Moves a group's position, also while it runs. With `seek.dry_run` it only counts.
    pub async fn seek(&self, stream: &str, group: &str, seek: Seek) -> Result<Sought> {
        self.coordinators.call(&group_request(stream, group, &["seek"])?.post(&seek)).await
    }

    /// Revokes all of a group's shards until [`Self::resume`]. Members finish the records in progress.
    pub async fn pause(&self, stream: &str, group: &str) -> Result<Group> {
        self.coordinators.call(&group_request(stream, group, &["pause"])?.post(&json!({}))).await
    }

    /// Lets a paused group read again.
    pub async fn resume(&self, stream: &str, group: &str) -> Result<Group> {
        self.coordinators.call(&group_request(stream, group, &["resume"])?.post(&json!({}))).await
    }

    /// Removes and fences a member, without waiting for its lease. One that is alive joins again.
    pub async fn evict(&self, stream: &str, group: &str, member: &str) -> Result<Group> {
        let member: MemberId = member.parse()?;
        self.coordinators
            .call(&group_request(stream, group, &["members", member.as_str(), "evict"])?.post(&json!({})))
            .await
    }
}
