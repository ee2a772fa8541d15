//! Lua scripts, called by their hash and sent whole only to a node that lacks them.

use std::sync::Arc;

use redis::{Arg, Cmd, ToRedisArgs};
use rsc_protocol::slot_of;

/// Lua that declares each of `constants` as a local, to put before a script's source.
pub fn lua_constants(constants: &[(&str, u64)]) -> String {
    constants.iter().map(|(name, value)| format!("local {name} = {value}\n")).collect()
}

/// A Lua script.
#[derive(Debug, Clone)]
pub struct Script {
    source: Arc<str>,
    hash: Arc<str>,
}

impl Script {
    /// Hashes `source`, which no node need know yet.
    pub fn new(source: &str) -> Self {
        Self { hash: redis::Script::new(source).get_hash().into(), source: source.into() }
    }

    /// Begins a call. `keys` are all that the script touches, and share a slot.
    pub fn call(&self, keys: &[&str]) -> ScriptCall<'_> {
        self.call_with_capacity(keys, 16, 256)
    }

    /// Like [`Self::call`], with capacity for this many further arguments and bytes.
    pub fn call_with_capacity(&self, keys: &[&str], args: usize, bytes: usize) -> ScriptCall<'_> {
        let head: usize = 64 + keys.iter().map(|key| key.len()).sum::<usize>();
        let mut command = Cmd::with_capacity(3 + keys.len() + args, head + bytes);
        command.arg("EVALSHA").arg(&*self.hash).arg(keys.len()).arg(keys);
        ScriptCall { script: self, slot: keys.first().map_or(0, |key| slot_of(key.as_bytes())), command }
    }
}

/// A script with its keys and arguments.
#[derive(Clone)]
pub struct ScriptCall<'a> {
    script: &'a Script,
    pub(crate) slot: u16,
    pub(crate) command: Cmd,
}

impl ScriptCall<'_> {
    /// Adds an argument.
    pub fn arg(&mut self, arg: impl ToRedisArgs) -> &mut Self {
        self.command.arg(arg);
        self
    }

    /// The same call as an `EVAL`, which also leaves the script in that node's cache.
    pub(crate) fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(&*self.script.source);
        for arg in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command
    }
}

impl std::fmt::Debug for ScriptCall<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScriptCall").field("hash", &self.script.hash).finish_non_exhaustive()
    }
}
