//! What a reply means: a value, a reason to send the request again, or an error.
//!
//! A request is sent again only on a reply which proves that Redis did not run it.

use redis::{FromRedisValue, ServerError, Value};
use rsc_protocol::shard::ConnectionId;

use crate::config::Address;
use crate::error::{Error, ErrorKind};

/// A reply that is not an error.
#[derive(Debug)]
pub struct Reply<T = Value> {
    /// What Redis said.
    pub value: T,
    /// The connection that it came over.
    pub connection_id: ConnectionId,
}

impl Reply {
    /// Converts the value.
    pub fn decode<T: FromRedisValue>(self) -> Result<T, Error> {
        decode(self.value)
    }
}

/// An error reply which proves that Redis did not run the request, and says how to try again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RetryHint {
    /// The slot is served there.
    Moved(Address),
    /// The keys have already migrated there.
    Ask(Address),
    /// The node does not know the script.
    NoScript,
    /// The node is no longer the primary.
    Demoted,
    /// The cluster cannot serve the slot until it has failed over.
    Down,
    /// The node will serve the request shortly.
    Later,
}

impl RetryHint {
    pub(crate) fn of(value: &Value, from: &Address) -> Option<Self> {
        let Value::ServerError(error) = value else { return None };
        let target = || {
            let (host, port) = error.details()?.split(' ').nth(1)?.rsplit_once(':')?;
            Some(from.peer(host, port.parse().ok()?))
        };
        match error.code() {
            "MOVED" => target().map(Self::Moved),
            "ASK" => target().map(Self::Ask),
            "NOSCRIPT" => Some(Self::NoScript),
            "READONLY" | "MASTERDOWN" => Some(Self::Demoted),
            "CLUSTERDOWN" => Some(Self::Down),
            "TRYAGAIN" | "LOADING" | "BUSY" => Some(Self::Later),
            _ => None,
        }
    }
}

pub(crate) fn server_error(error: &ServerError) -> Error {
    let detail = error.details().unwrap_or_default();
    // A server that lacks a command quotes its arguments, and those of HELLO hold the password.
    let detail = detail.split(", with args").next().unwrap_or_default();
    let says = |signs: &[&str]| signs.iter().any(|sign| detail.contains(sign));
    let (kind, did_not_run) = match error.code() {
        "NOAUTH" | "WRONGPASS" => (ErrorKind::Auth, true),
        "NOPERM" => (ErrorKind::Permission, !says(&["script:"])),
        "WRONGTYPE" => (ErrorKind::WrongType, false),
        "OOM" => (ErrorKind::OutOfMemory, true),
        "LAYOUT" | "NOPROTO" => (ErrorKind::Unsupported, true),
        "CROSSSLOT" | "DENIED" | "FOREIGN" | "POLICY" => (ErrorKind::Invalid, true),
        "MOVED" | "ASK" | "NOSCRIPT" | "READONLY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "LOADING"
        | "BUSY" | "MISCONF" | "NOREPLICAS" => (ErrorKind::Unavailable, true),
        "UNBLOCKED" => (ErrorKind::Unavailable, false),
        _ if says(&["max number of clients"]) => (ErrorKind::Unavailable, true),
        _ if says(&["non local key", "cluster is down", "slot migration"]) => (ErrorKind::Unavailable, false),
        _ if says(&["user executing the script", "ACL failure"]) => (ErrorKind::Permission, false),
        _ if says(&["unknown command", "Unknown Redis command"]) => (ErrorKind::Unsupported, false),
        _ => (ErrorKind::Unexpected, false),
    };
    let error = Error::new(kind, format_args!("{} {detail}", error.code()));
    if did_not_run { error } else { error.after_sending() }
}

/// Converts a reply. The error does not quote it, since it may hold records.
pub fn decode<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    T::from_redis_value(value).map_err(|_| {
        let expected = std::any::type_name::<T>();
        Error::new(ErrorKind::Unexpected, format_args!("expected {expected}")).after_sending()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(line: &str) -> Value {
        redis::parse_redis_value(format!("-{line}\r\n").as_bytes()).unwrap()
    }

    #[test]
    fn a_redirect_without_a_host_stays_on_the_same_host() {
        let from = Address { host: "a".into(), port: 1 };
        assert_eq!(RetryHint::of(&reply("MOVED 7 :2"), &from), Some(RetryHint::Moved(from.peer("a", 2))));
        assert_eq!(RetryHint::of(&reply("ASK 7 ::1:3"), &from), Some(RetryHint::Ask(from.peer("::1", 3))));
        assert_eq!(RetryHint::of(&reply("ERR MOVED 7 b:2"), &from), None);
    }

    #[test]
    fn a_server_that_quotes_the_login_does_not_get_it_into_an_error() {
        let line = "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'app' 'hunter2'";
        let Value::ServerError(error) = reply(line) else { panic!("not an error") };
        let error = server_error(&error);
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
