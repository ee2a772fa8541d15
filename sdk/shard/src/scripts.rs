//! The Lua scripts, each put together from the files that it needs.

use std::sync::LazyLock;

use rsc_protocol::ShardKey;
use rsc_redis::{Error, ErrorKind, Script, ScriptCall, lua_constants};

use crate::keys::guard_key;
use crate::limits::{MAX_COUNTER, SCRIPT_CONSTANTS};

macro_rules! lua {
    ($($file:literal),+) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),+) };
}

/// Declares a script on a shard and its guard.
macro_rules! script {
    ($name:ident = $($file:literal),+) => {
        pub(crate) static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(&(lua_constants(SCRIPT_CONSTANTS) + lua!("guard", "common", $($file),+))));
    };
}

pub(crate) static APPEND: LazyLock<Script> = LazyLock::new(|| append_script(lua!("sequence", "append")));
pub(crate) static APPEND_PACKED: LazyLock<Script> =
    LazyLock::new(|| packing_script(lua!("sequence", "append_packed")));
script!(CLAIM = "batch", "describe", "stream", "grant", "loss_reports", "claim");
script!(ORPHANS = "batch", "describe", "stream", "grant", "orphans");
script!(COMMIT = "batch", "describe", "stream", "grant", "commit");
script!(SYNC = "batch", "describe", "stream", "view", "sync");
script!(INSPECT = "batch", "describe", "stream", "view", "inspect");
script!(TRIM = "batch", "describe", "stream", "remove", "trim");
script!(DELETE = "batch", "describe", "stream", "delete");
script!(DUMP_GUARD = "dump_guard");
script!(TRANSFER_GUARD = "batch", "describe", "stream", "transfer_guard");
script!(EXPIRE_TOMBSTONE = "expire_tombstone");
script!(EXISTING = "batch", "describe", "stream", "existing");
script!(STORE_DEAD_LETTER = "batch", "describe", "stream", "grant", "give_up", "store_dead_letter");
script!(SKIP = "batch", "describe", "stream", "grant", "give_up", "skip");
script!(UPDATE_ATTEMPTS = "batch", "describe", "stream", "grant", "update_attempts");
script!(DEAD_LETTERS = "batch", "describe", "stream", "dead_letters");
script!(PURGE_DEAD_LETTERS = "purge_dead_letters");
script!(COUNT_BETWEEN = "batch", "describe", "stream", "count", "count_between");
script!(RECOUNT = "batch", "describe", "stream", "grant", "count", "recount");
script!(BROWSE = "batch", "describe", "browse");
script!(READ = "batch", "describe", "stream", "read");
script!(HAS_GROUP = "batch", "describe", "stream", "has_group");
script!(VERIFY = "batch", "describe", "stream", "loss_reports", "verify");
script!(CHECK_WRITE = "loss_reports", "check_write");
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
        (lua!("common", "batch", "describe", "stream", "remove", "costly"), lua!("admission"));
    Script::new(&format!(
        "{constants}{outer}local function costly()\n{constants}{inner}end\n{admission}{body}"
    ))
}

/// A script that appends to a shard and may pack. Its keys are the shard and the guard, and `body` has the functions of
/// `guard.lua`, `admission.lua` and `add_batch.lua`.
pub fn packing_script(body: &str) -> Script {
    append_script(&[lua!("add_batch"), body].concat())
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
