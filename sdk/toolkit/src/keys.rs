//! From names to Redis keys.
//!
//! Every key is `rsc:NAMESPACE:{NAME}:SUFFIX`. Namespace and name are percent-encoded, so they hold none of
//! the punctuation around them: two different names never share a key, and a name's keys share a slot.

use std::fmt::Write;

use crate::error::{Error, Result};
use crate::limits;

/// The keys of one name, or of one partition of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Keys {
    prefix: String,
}

impl Keys {
    /// Each `partition` of a name has a slot of its own.
    pub(crate) fn new(namespace: &str, name: &str, partition: Option<&str>) -> Self {
        let partition = partition.map(|partition| format!("/{}", escape(partition))).unwrap_or_default();
        Self { prefix: format!("rsc:{}:{{{}{partition}}}:", escape(namespace), escape(name)) }
    }

    /// The keys that begin with `prefix`, which is `key("")` of some name.
    pub(crate) fn with_prefix(prefix: String) -> Self {
        Self { prefix }
    }

    /// The key with this suffix, which may hold anything. `meta` and `log` are the log's own.
    pub(crate) fn key(&self, suffix: &str) -> String {
        [&self.prefix, suffix].concat()
    }
}

/// Refuses a name that is empty or too long. Any character will do.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if (1..=limits::NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::Config(format!("the {what} takes {} bytes; it needs 1 to {}", name.len(), limits::NAME_BYTES)))
}

fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
            escaped.push(byte.into());
        } else {
            _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rsc_protocol::slot_of;

    use super::*;

    #[test]
    fn different_names_never_share_a_key_and_one_name_keeps_to_a_slot() {
        let pieces = ["", "a", "A", ":", "{", "}", "/", "%", "%3A", "}:meta", "*", "é"];
        let names: HashSet<_> = pieces.iter().flat_map(|a| pieces.map(|b| format!("{a}{b}"))).collect();
        let names: Vec<_> = names.iter().filter(|name| !name.is_empty()).collect();
        let mut seen = HashSet::new();
        for namespace in &names {
            for name in &names {
                for partition in [None, Some("a")] {
                    let keys = Keys::new(namespace, name, partition);
                    assert_eq!(slot_of(keys.key("meta").as_bytes()), slot_of(keys.key("{x}").as_bytes()));
                    assert!(seen.insert(keys.key("meta")), "{namespace:?} {name:?} {partition:?}");
                }
            }
        }
    }
}
