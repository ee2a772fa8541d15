//! Reads the lists that scripts and stream commands reply with, taking their buffers without a copy.

use std::str::FromStr;

use bytes::Bytes;
use redis::Value;
use rsc_protocol::{Entry, Record};
use rsc_redis::{Error, ErrorKind};

use crate::raw_entry::add_field;

pub(crate) fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Unexpected, format_args!("expected {what}")).after_sending()
}

pub(crate) fn parse<T: FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| malformed(std::any::type_name::<T>()))
}

/// The items of a list that have not been taken yet.
#[derive(Default)]
pub(crate) struct ReplyList(std::vec::IntoIter<Value>);

impl ReplyList {
    pub(crate) fn of(value: Value) -> Result<Self, Error> {
        match value {
            Value::Array(items) => Ok(Self(items.into_iter())),
            _ => Err(malformed("a list")),
        }
    }

    pub(crate) fn list(&mut self) -> Result<Self, Error> {
        Self::of(self.0.next().unwrap_or_default())
    }

    pub(crate) fn optional<T: FromStr>(&mut self) -> Result<Option<T>, Error> {
        match self.0.next() {
            Some(Value::Nil) => Ok(None),
            Some(Value::Int(number)) => parse(&number.to_string()).map(Some),
            Some(Value::BulkString(bytes)) => parse(&String::from_utf8_lossy(&bytes)).map(Some),
            _ => Err(malformed("text or a number")),
        }
    }

    pub(crate) fn take<T: FromStr>(&mut self) -> Result<T, Error> {
        self.optional()?.ok_or_else(|| malformed(std::any::type_name::<T>()))
    }

    pub(crate) fn flag(&mut self) -> Result<bool, Error> {
        Ok(self.take::<u8>()? == 1)
    }

    /// Takes all that is left, with `item` for each.
    pub(crate) fn each<T>(mut self, item: impl Fn(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let mut taken = Vec::with_capacity(self.0.len());
        while self.0.len() > 0 {
            taken.push(item(&mut self)?);
        }
        Ok(taken)
    }

    /// Drops the nulls at the end, and returns whether there were any.
    pub(crate) fn drop_last_nulls(&mut self) -> bool {
        let nulls = self.0.as_slice().iter().rev().take_while(|item| matches!(item, Value::Nil)).count();
        self.0.by_ref().rev().take(nulls).count() > 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn bytes(&mut self) -> Result<Bytes, Error> {
        match self.0.next() {
            Some(Value::BulkString(bytes)) => Ok(bytes.into()),
            _ => Err(malformed("a field")),
        }
    }

    /// Takes a stream entry. Any entry is a record, whichever program wrote it.
    pub(crate) fn entry(&mut self) -> Result<Entry, Error> {
        let mut entry = self.list()?;
        let id = entry.take()?;
        let mut parts = entry.list()?;
        let mut record = Record { key: None, fields: Vec::with_capacity(parts.0.len() / 2) };
        while parts.0.len() > 0 {
            add_field(&mut record, parts.bytes()?, parts.bytes()?);
        }
        Ok(Entry { id, record })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_any_list_of_entries_is_an_error_or_is_read_whole() {
        let entry = "*2\r\n$3\r\n5-1\r\n*4\r\n$1\r\na\r\n$1\r\nb\r\n$7\r\npayload\r\n$2\r\nhi\r\n";
        rsc_testkit::fuzz(&[format!("*2\r\n{entry}{entry}")], |bytes| {
            let Ok(Ok(items)) = redis::parse_redis_value(bytes).map(ReplyList::of) else { return };
            let listed = items.0.len();
            assert!(items.each(ReplyList::entry).ok().is_none_or(|entries| entries.len() == listed));
        });
    }
}
