//! The Lua scripts, each put together from the files that it needs.

use std::sync::LazyLock;

use rsc_protocol::ShardKey;
use rsc_redis::{Error, ErrorKind, Script, ScriptCall, lua_constants};

use crate::keys::guard_key;
use crate::limits::{GROUP_CONSTANTS, MAX_COUNTER, SCRIPT_CONSTANTS};

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),+) };
}

/// Declares a script on a shard and its guard.
macro_rules! script {
    ($name:ident = $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            let constants = lua_constants(SCRIPT_CONSTANTS) + &lua_constants(GROUP_CONSTANTS);
            Script::new(&(constants + lua!("guard", "common", $($file),+)))
        });
    };
}

/// Declares a script that also needs the shard's stream and its groups' slices.
macro_rules! group_script {
    ($name:ident = $($file:literal),+) => {
        script!($name = "batch", "describe", "stream", "slices", $($file),+);
    };
}

/// Declares one that needs held keys too.
macro_rules! held_script {
    ($name:ident = $($file:literal),+) => {
        group_script!($name = "letter_keys", "held_totals", "held", $($file),+);
    };
}

/// Declares a script that adds records.
macro_rules! append_script {
    ($name:ident = $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| append_script(lua!($($file),+)));
    };
}

append_script!(APPEND = "sequence", "refused", "append");
append_script!(APPEND_PACKED = "add_batch", "sequence", "refused", "append_packed");
append_script!(RELAY = "relay", "refused", "append");
append_script!(RELAY_PACKED = "add_batch", "relay", "refused", "append_packed");
script!(UPDATE_SOURCE = "source", "update_source");
script!(PRODUCERS = "source", "producers");
held_script!(CLAIM = "carve", "grant", "loss_reports", "claim");
group_script!(ORPHANS = "grant", "orphans");
group_script!(COMMIT = "grant", "commit");
// A script of its own, so that other commits do not pay for its functions.
group_script!(COMMIT_OUTPUTS = "grant", "source", "outputs", "commit");
held_script!(SYNC = "carve", "lag", "view", "fields", "sync", "sync_groups");
group_script!(INSPECT = "held_totals", "lag", "view", "inspect");
script!(TRIM = "batch", "describe", "stream", "remove", "trim");
script!(DELETE = "batch", "describe", "stream", "held_totals", "fields", "delete");
script!(DUMP_GUARD = "dump_guard");
script!(TRANSFER_GUARD = "batch", "describe", "stream", "transfer_guard");
script!(EXPIRE_TOMBSTONE = "expire_tombstone");
script!(EXISTING = "batch", "describe", "stream", "lag", "existing");
group_script!(STORE_DEAD_LETTER = "grant", "letter_keys", "letter", "give_up", "store_dead_letter");
held_script!(SKIP = "grant", "end_claims", "letter", "give_up", "skip");
group_script!(UPDATE_ATTEMPTS = "grant", "update_attempts");
script!(DEAD_LETTERS = "batch", "describe", "stream", "dead_letters");
script!(PURGE_DEAD_LETTERS = "purge_dead_letters");
script!(COUNT_BETWEEN = "batch", "describe", "stream", "count", "count_between");
group_script!(RECOUNT = "grant", "end_claims", "count", "recount");
script!(BROWSE = "batch", "describe", "browse");
script!(READ = "batch", "describe", "stream", "read");
script!(HAS_GROUP = "batch", "describe", "stream", "has_group");
group_script!(VERIFY = "end_claims", "loss_reports", "verify");
script!(CHECK_WRITE = "loss_reports", "check_write");
held_script!(UPDATE_HELD = "grant", "source", "outputs", "update_held");
held_script!(STORE_HELD_LETTER = "grant", "letter", "give_up_held", "store_held_letter");
held_script!(MANAGE_HELD = "grant", "end_claims", "letter", "give_up_held", "manage_held");
held_script!(REDRIVE = "grant", "end_claims", "redrive");
held_script!(MOVE_HELD = "carve", "grant", "end_claims", "move_held");
script!(LIST_HELD = "letter_keys", "held_totals", "held", "list_held");
script!(TIME = "time");
script!(TOUCH = "touch");

pub(crate) static CREATE_BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(lua!("create_bucket")));
pub(crate) static AUDIT_BUCKET: LazyLock<Script> = LazyLock::new(|| Script::new(lua!("audit_bucket")));

/// A script that appends to a shard under the guard's rules. Its keys are the shard and the guard, and `body` has the
/// functions of `guard.lua` and `admission.lua`.
fn append_script(body: &str) -> Script {
    // Lua creates a script's functions again on every call. Most appends need none of those behind
    // `costly`, so they are created inside it. So are their constants, each of which would cost an allocation to capture.
    let (constants, outer) = (lua_constants(SCRIPT_CONSTANTS), lua!("guard", "size_hint"));
    let (inner, admission) =
        (lua!("common", "batch", "describe", "stream", "lag", "remove", "costly"), lua!("admission"));
    Script::new(&format!(
        "{constants}{outer}local function costly()\n{constants}{inner}end\n{admission}{body}"
    ))
}

/// Begins a call whose keys are the shard and its guard.
pub(crate) fn call(script: &'static Script, key: &ShardKey) -> ScriptCall<'static> {
    script.call(&[key.as_str(), &guard_key(key)])
}

/// Refuses a counter that Lua would round.
pub(crate) fn exact(counter: u64) -> Result<u64, Error> {
    if counter > MAX_COUNTER {
        return Err(Error::new(ErrorKind::Invalid, format_args!("the counter {counter} is above 2^53")));
    }
    Ok(counter)
}

/// An optional argument, as the scripts take it.
pub(crate) fn text_or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
