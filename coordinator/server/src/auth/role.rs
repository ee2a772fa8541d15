//! Roles, and the streams that they hold on: `READ`, `MEMBER:orders`, `WRITE:pay-*`.

use std::fmt;
use std::str::FromStr;

use rsc_protocol::StreamName;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    Admin,
    Write,
    Read,
    Member,
}

impl Role {
    pub(super) const ALL: [Self; 4] = [Self::Admin, Self::Write, Self::Read, Self::Member];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admin => "ADMIN",
            Self::Write => "WRITE",
            Self::Read => "READ",
            Self::Member => "MEMBER",
        }
    }

    fn includes(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Admin, _) | (Self::Write, Self::Read))
    }
}

/// Where a role is needed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scope<'a> {
    AllStreams,
    Stream(&'a str),
    /// On any one stream, whichever it is.
    AnyStream,
}

/// A role on every stream, or on some. The names of the variants are stored.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RoleBinding {
    Admin,
    Write,
    Read,
    Member,
    Named(Role, StreamName),
    Prefixed(Role, String),
}

impl RoleBinding {
    fn role(&self) -> Role {
        match self {
            Self::Admin => Role::Admin,
            Self::Write => Role::Write,
            Self::Read => Role::Read,
            Self::Member => Role::Member,
            Self::Named(role, _) | Self::Prefixed(role, _) => *role,
        }
    }

    pub(super) fn is_limited(&self) -> bool {
        matches!(self, Self::Named(..) | Self::Prefixed(..))
    }

    pub(super) fn allows(&self, role: Role, scope: Scope<'_>) -> bool {
        self.role().includes(role)
            && match (self, scope) {
                (_, Scope::AnyStream) => true,
                (Self::Named(_, name), Scope::Stream(stream)) => name.as_str() == stream,
                (Self::Prefixed(_, prefix), Scope::Stream(stream)) => stream.starts_with(prefix.as_str()),
                _ => !self.is_limited(),
            }
    }
}

impl FromStr for RoleBinding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (role, streams) = text.trim().split_once(':').unwrap_or((text.trim(), "*"));
        let everywhere = match role.to_ascii_uppercase().as_str() {
            "ADMIN" => Self::Admin,
            "WRITE" => Self::Write,
            "READ" | "MONITOR" => Self::Read,
            "MEMBER" => Self::Member,
            _ => return Err(format!("unknown role {role:?}; the roles are READ, WRITE, MEMBER and ADMIN")),
        };
        let invalid = |error| format!("{error}; a role is limited as in READ:orders or READ:orders-*");
        Ok(match streams.strip_suffix('*') {
            Some("") => everywhere,
            Some(prefix) => {
                prefix.parse::<StreamName>().map_err(invalid)?;
                Self::Prefixed(everywhere.role(), prefix.to_owned())
            }
            None => Self::Named(everywhere.role(), streams.parse().map_err(invalid)?),
        })
    }
}

impl fmt::Display for RoleBinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(role, name) => write!(f, "{}:{name}", role.name()),
            Self::Prefixed(role, prefix) => write!(f, "{}:{prefix}*", role.name()),
            _ => f.write_str(self.role().name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_exact_and_a_star_ends_a_prefix() {
        let reads = |binding: &str, scope| binding.parse::<RoleBinding>().unwrap().allows(Role::Read, scope);
        assert!(reads("monitor:a:b", Scope::Stream("a:b")) && reads("WRITE:a*", Scope::Stream("ab")));
        assert!(!reads("READ:a", Scope::Stream("ab")) && !reads("READ:a*", Scope::Stream("Ab")));
        assert!(!reads("ADMIN:a*", Scope::AllStreams) && reads("READ:*", Scope::AllStreams));
        assert!(reads("READ:a", Scope::AnyStream) && !reads("MEMBER", Scope::AnyStream));
        for bad in ["", "ROOT", "READ:", "READ:a*b", "READ:**", "READ:a b"] {
            let said = if bad.contains(':') { "a role is limited as in" } else { "unknown role" };
            assert!(bad.parse::<RoleBinding>().unwrap_err().contains(said), "{bad}");
        }
    }

    #[test]
    fn fuzz_names_ids_and_roles_read_back_as_they_are_shown() {
        use rsc_protocol::{EntryId, GroupName, MemberId, UserName};

        fn check<T: FromStr + fmt::Display + PartialEq>(text: &str) {
            if let Ok(value) = text.parse::<T>() {
                let shown = value.to_string();
                assert!(
                    shown.parse().is_ok_and(|again: T| again == value) && !shown.contains(char::is_control)
                );
            }
        }
        rsc_testkit::fuzz(&["READ:pay-*", "member:a:b", "1700000000000-12", "a.b@c", "pod é 7"], |bytes| {
            let text = &String::from_utf8_lossy(bytes);
            let checks = [
                check::<RoleBinding>,
                check::<EntryId>,
                check::<StreamName>,
                check::<GroupName>,
                check::<MemberId>,
                check::<UserName>,
            ];
            checks.iter().for_each(|check| check(text));
        });
    }
}
