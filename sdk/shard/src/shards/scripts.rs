//! The Lua scripts, put together from their files, and how each call to one begins.

use std::sync::LazyLock;

use rsc_protocol::{Incarnation, ShardKey};
use rsc_redis::{Script, ScriptCall};

use crate::limits;

macro_rules! script {
    ($name:ident = $($file:literal),+) => {
        pub(super) static $name: LazyLock<Script> =
            LazyLock::new(|| assemble(concat!($(include_str!(concat!("../lua/", $file, ".lua"))),+)));
    };
}

/// Lua creates a script's functions anew on every call. Only an append to a full shard needs those of
/// `describe.lua` and `stream.lua`, so here they are created when it asks.
pub(super) static APPEND: LazyLock<Script> = LazyLock::new(|| {
    assemble(concat!(
        include_str!("../lua/guard.lua"),
        include_str!("../lua/run.lua"),
        "local function unread()\n",
        include_str!("../lua/describe.lua"),
        include_str!("../lua/stream.lua"),
        "return unread()\nend\n",
        include_str!("../lua/append.lua"),
    ))
});
script!(CLAIM = "guard", "describe", "stream", "grant", "report", "claim");
script!(ORPHANS = "guard", "describe", "stream", "grant", "orphans");
script!(COMMIT = "guard", "describe", "stream", "grant", "commit");
script!(SYNC = "guard", "describe", "stream", "view", "sync");
script!(INSPECT = "guard", "describe", "stream", "view", "inspect");
script!(TRIM = "guard", "describe", "stream", "trim");
script!(DELETE = "guard", "describe", "stream", "delete");
script!(SURVEY = "guard", "survey");
script!(ADOPT = "guard", "describe", "stream", "adopt");
script!(EXISTING = "guard", "describe", "stream", "existing");
script!(BURY = "guard", "describe", "stream", "grant", "letter", "bury");
script!(SKIP = "guard", "describe", "stream", "grant", "letter", "skip");
script!(TALLY = "guard", "describe", "stream", "grant", "tally");
script!(LETTERS = "guard", "describe", "stream", "letters");
script!(SWEEP = "guard", "sweep");
script!(BETWEEN = "guard", "describe", "stream", "count", "between");
script!(RECOUNT = "guard", "describe", "stream", "grant", "count", "recount");
script!(BROWSE = "guard", "describe", "browse");
script!(HAS_GROUP = "guard", "describe", "stream", "has_group");
script!(VERIFY = "guard", "describe", "stream", "report", "verify");
script!(CHECK_WRITE = "guard", "report", "check_write");
script!(TIME = "guard", "time");
script!(TOUCH = "guard", "touch");

fn assemble(files: &str) -> Script {
    let bounds = limits::SCRIPT_BOUNDS.iter().map(|(name, value)| format!("local {name} = {value}\n"));
    Script::new(&(bounds.collect::<String>() + files))
}

/// A script that appends to a shard by rules of its own, within those of the guard. `body` has the functions of
/// `writer.lua`. Its keys are the shard and the guard.
pub fn writer_script(body: &str) -> Script {
    let prelude = [
        include_str!("../lua/guard.lua"),
        include_str!("../lua/run.lua"),
        include_str!("../lua/describe.lua"),
        include_str!("../lua/stream.lua"),
        include_str!("../lua/writer.lua"),
    ];
    assemble(&(prelude.concat() + body))
}

/// The key of a shard's guard, which is in the shard's slot. It is also the name of the shard's bell.
pub fn guard_key(key: &ShardKey) -> String {
    beside(key, "guard")
}

/// The key of a group's dead letters from a shard, which is in the shard's slot.
pub fn letters_key(key: &ShardKey, group: Incarnation) -> String {
    beside(key, &format!("dead:{group}"))
}

fn beside(key: &ShardKey, name: &str) -> String {
    if key.as_str().contains('{') { format!("{key}:{name}") } else { format!("{{{key}}}:{name}") }
}

pub(super) fn call(script: &'static Script, key: &ShardKey) -> ScriptCall<'static> {
    script.call(&[key.as_str(), &guard_key(key)])
}
