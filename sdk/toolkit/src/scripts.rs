//! Puts a Lua script together from its body and the files that it builds on.

use rsc_redis::{Script, lua_constants};

use crate::limits::SCRIPT_CONSTANTS;

/// A script that has only the constants in scope.
pub(crate) fn plain_script(body: &str) -> Script {
    Script::new(&(lua_constants(SCRIPT_CONSTANTS) + body))
}

/// A script on a log, which has `log.lua` in scope. Its own arguments begin at `ARGV[6]`.
pub(crate) fn log_script(body: &str) -> Script {
    let prelude = include_str!("lua/log.lua");
    plain_script(&format!(
        "{prelude}\nlocal function main()\n{body}\nend\nlocal value = main() or false\nreturn {{ status, value }}"
    ))
}

/// A script for a log's writer, which also has `once.lua` in scope.
pub(crate) fn writer_script(body: &str) -> Script {
    log_script(&[include_str!("lua/once.lua"), body].concat())
}

/// A writer's script for a replicated structure.
pub(crate) fn structure_script(body: &str) -> Script {
    writer_script(&[include_str!("lua/structure.lua"), body].concat())
}

/// A writer's script for a cache, from these files in order.
pub(crate) fn cache_script(files: &[&str]) -> Script {
    writer_script(&[include_str!("cache/lua/lifetime.lua"), &files.concat()].concat())
}
