//! A heartbeat, validated and reduced to what decisions depend on.

use std::collections::BTreeSet;

use rsc_protocol::http::{self, HeartbeatStatus, JOIN_EPOCH, LEAVE_EPOCH, RevokeState};
use rsc_protocol::{Incarnation, MemberId, Slice, Version};
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::rejection::check_text;

/// A valid heartbeat, as the log stores it. [`PendingHeartbeat`](crate::PendingHeartbeat) makes one from the HTTP body.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub(crate) member: MemberId,
    pub(crate) intent: Intent,
    pub(crate) process: Process,
    pub(crate) name: Option<String>,
    pub(crate) group_incarnation: Option<Incarnation>,
    /// The version of the newest reply that the member has acted on.
    pub(crate) seen_version: Version,
    /// The slices that it reads, or has not finished giving up.
    pub(crate) owned: BTreeSet<Slice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Intent {
    Join,
    Renew { epoch: u64 },
    Leave,
}

/// The process behind a member id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) kind: MemberKind,
    pub(crate) instance: Option<String>,
    pub(crate) is_static: bool,
    /// It is guarded, and knows slices and held keys.
    #[serde(default)]
    pub(crate) key_order: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum MemberKind {
    /// Speaks protocol 1.
    V1,
    /// Speaks protocol 2, and reads with `XREADGROUP` as version 1 does.
    Unguarded,
    /// Reads and commits through the shard's guard, so it can be fenced.
    Guarded,
}

impl Process {
    pub(crate) fn guarded(&self) -> bool {
        self.kind == MemberKind::Guarded
    }
}

/// A status other than `OK`, and its cause.
pub(crate) type Refusal = (HeartbeatStatus, String);

impl Heartbeat {
    pub(crate) fn parse(member: &MemberId, body: &http::Heartbeat) -> Result<Self, Refusal> {
        let invalid = |cause: String| (HeartbeatStatus::InvalidRequest, cause);
        let kind = match (body.protocol_version, body.guarded) {
            (1, _) => MemberKind::V1,
            (2, Some(true)) => MemberKind::Guarded,
            (2, _) => MemberKind::Unguarded,
            (other, _) => {
                let cause = format!("protocolVersion is {other}; this coordinator speaks 1 and 2");
                return Err((HeartbeatStatus::UnsupportedProtocol, cause));
            }
        };
        if body.member_id != member.as_str() {
            return Err(invalid(format!("memberId must be {member:?}, as in the path")));
        }
        let intent = match body.member_epoch {
            JOIN_EPOCH => Intent::Join,
            LEAVE_EPOCH => Intent::Leave,
            epoch if epoch > 0 => Intent::Renew { epoch: epoch.unsigned_abs() },
            epoch => return Err(invalid(format!("memberEpoch is {epoch}; 0 joins and -1 leaves"))),
        };
        for (field, text, most) in [
            ("requestId", Some(&body.request_id), limits::TEXT_BYTES),
            ("memberName", body.member_name.as_ref(), limits::MEMBER_ID_BYTES),
            ("instanceId", body.instance_id.as_ref(), limits::MEMBER_ID_BYTES),
        ] {
            check_text(field, text.map_or("", String::as_str), most).map_err(|e| invalid(e.to_string()))?;
        }
        let draining = body.revoking_shards.iter().flatten().filter(|it| it.state != RevokeState::Revoked);
        let key_order = kind == MemberKind::Guarded && body.key_order == Some(true);
        let slice = |it: &http::OwnedShard| Slice {
            shard: it.shard_index,
            keys: it.keys.filter(|_| key_order).unwrap_or_default(),
        };
        let reading = body.owned_shards.iter().map(slice);
        let owned: BTreeSet<_> =
            reading.chain(draining.map(|it| Slice::whole(it.shard.shard_index))).collect();
        if let Some(shard) = owned.last().map(|slice| slice.shard).filter(|shard| shard.0 >= limits::SHARDS) {
            return Err(invalid(format!("shardIndex is {shard}; it must be below {}", limits::SHARDS)));
        }
        let v2 = kind != MemberKind::V1;
        Ok(Self {
            member: member.clone(),
            intent,
            process: Process {
                kind,
                instance: body.instance_id.clone().filter(|_| v2),
                is_static: v2 && body.static_member == Some(true),
                key_order,
            },
            name: body.member_name.clone(),
            group_incarnation: body.group_incarnation.filter(|_| v2),
            seen_version: body.metadata_version,
            owned,
        })
    }

    /// Drops what `format` has no place for.
    pub(crate) fn fit(&mut self, format: u32) {
        if format < limits::KEY_ORDER_FORMAT {
            self.process.key_order = false;
            self.owned.retain(|slice| slice.is_whole());
        }
    }
}
