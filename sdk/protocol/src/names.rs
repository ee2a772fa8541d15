//! Validated names. A value of these types is safe inside a Redis key, a log line and a terminal.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits;

/// A name that breaks the rule for its kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid {kind} {shown:?}: {problem}")]
pub struct InvalidName {
    kind: &'static str,
    shown: String,
    problem: String,
}

fn check_length(name: &str, most: usize) -> Result<(), String> {
    match name {
        "" => Err("it is empty".into()),
        "." | ".." => Err("it cannot be part of a URL".into()),
        _ if name.len() > most => Err(format!("it has {} bytes and the limit is {most}", name.len())),
        _ => Ok(()),
    }
}

/// Allows ASCII letters, digits and four punctuation marks.
fn check_ascii(name: &str, marks: [char; 4]) -> Result<(), String> {
    check_length(name, limits::NAME_BYTES)?;
    let [first, second, third, last] = marks;
    match name.chars().find(|c| !c.is_ascii_alphanumeric() && !marks.contains(c)) {
        Some(c) => Err(format!(
            "{c:?} is not allowed; use letters, digits, `{first}`, `{second}`, `{third}` and `{last}`"
        )),
        None => Ok(()),
    }
}

/// Braces would choose the Redis slot, and `/` separates names inside keys.
fn check_key_part(name: &str) -> Result<(), String> {
    check_ascii(name, ['.', '_', ':', '-'])
}

fn check_member_id(name: &str) -> Result<(), String> {
    check_length(name, limits::MEMBER_ID_BYTES)?;
    match name.chars().find(|&c| c.is_control() || c == '/') {
        Some(c) => Err(format!("{c:?} is not allowed")),
        None => Ok(()),
    }
}

/// A colon would end the name in Basic credentials.
fn check_user_name(name: &str) -> Result<(), String> {
    check_ascii(name, ['.', '_', '@', '-'])
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String))]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                let shown = || name.chars().take(64).collect();
                $check(name).map_err(|problem| InvalidName { kind: $kind, shown: shown(), problem })?;
                Ok(Self(name.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                name.parse()
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

name! {
    /// A stream's name: ASCII letters, digits, `.`, `_`, `:` and `-`.
    StreamName, "stream name", check_key_part
}
name! {
    /// A consumer group's name: ASCII letters, digits, `.`, `_`, `:` and `-`.
    GroupName, "group name", check_key_part
}
name! {
    /// A named producer's name within its stream: ASCII letters, digits, `.`, `_`, `:` and `-`.
    ProducerName, "producer name", check_key_part
}
name! {
    /// A member's id within its group: any text without control characters or `/`.
    MemberId, "member id", check_member_id
}
name! {
    /// A user's name: ASCII letters, digits, `.`, `_`, `@` and `-`.
    UserName, "user name", check_user_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        for (name, cause) in [("", "empty"), ("..", "URL"), ("a{b}", "'{'"), ("a b", "' '"), ("a/b", "'/'")] {
            let error = name.parse::<StreamName>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!("x".repeat(200).parse::<GroupName>().is_ok());
        assert!("x".repeat(201).parse::<GroupName>().unwrap_err().to_string().contains("limit is 200"));
    }

    #[test]
    fn the_error_does_not_pass_control_characters_on() {
        let error = "a\x1b[2J\n".parse::<MemberId>().unwrap_err().to_string();
        assert!(!error.contains(char::is_control), "{error:?}");
    }

    #[test]
    fn decoding_validates() {
        let error = serde_json::from_str::<StreamName>(r#""{x}""#).unwrap_err().to_string();
        assert!(error.contains("invalid stream name"), "{error}");
        assert_eq!(serde_json::from_str::<StreamName>(r#""a:b""#).unwrap().as_str(), "a:b");
    }
}
