//! How an indexed cache gets a value's id and terms.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{ALL, prefix};
use crate::codec::{self, encode_checked, encode_key};
use crate::error::{Error, Result};
use crate::keys::check_name;
use crate::limits::{INDEXED_WRITE_BYTES, INDEXES, TERMS};

type Extract<V, T> = Box<dyn Fn(&V) -> Result<T> + Send + Sync>;

struct Index<V> {
    name: String,
    kind: &'static str,
    terms: Extract<V, Vec<Vec<u8>>>,
}

pub(super) struct Schema<V> {
    id: Extract<V, Vec<u8>>,
    /// By name, so that the order in which a program declares them does not matter.
    indexes: Vec<Index<V>>,
}

impl<V> Schema<V> {
    pub(super) fn new<I: Serialize>(id: impl Fn(&V) -> I + Send + Sync + 'static) -> Self {
        Self { id: Box::new(move |value| encode_key("id", &id(value))), indexes: Vec::new() }
    }

    pub(super) fn add<T: IntoIterator<Item: Serialize>>(
        &mut self,
        name: String,
        kind: &'static str,
        terms: impl Fn(&V) -> T + Send + Sync + 'static,
    ) {
        let terms = move |value: &V| terms(value).into_iter().map(|term| encode_key("term", &term)).collect();
        let at = self.indexes.partition_point(|index| index.name < name);
        self.indexes.insert(at, Index { name, kind, terms: Box::new(terms) });
    }

    /// What every handle of the cache must agree on.
    pub(super) fn definition(&self) -> Result<String> {
        if self.indexes.len() > INDEXES {
            return Err(Error::Config(format!(
                "there are {} indexes; the limit is {INDEXES}",
                self.indexes.len()
            )));
        }
        let mut kinds = BTreeMap::new();
        for Index { name, kind, .. } in &self.indexes {
            check_name("name of an index", name)?;
            if kinds.insert(name, kind).is_some() {
                return Err(Error::Config(format!("the index {name:?} is declared twice")));
            }
        }
        Ok(serde_json::json!(kinds).to_string())
    }

    /// The prefix of a term's rows.
    pub(super) fn prefix(&self, index: &str, term: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        let Some(number) = self.indexes.iter().position(|known| known.name == index) else {
            let known = Vec::from_iter(self.indexes.iter().map(|index| &index.name));
            return Err(Error::Config(format!("there is no index {index:?}; the cache has {known:?}")));
        };
        Ok(prefix(number, &encode_key("term", term)?))
    }

    /// Each value's id, prefixes and JSON, packed.
    pub(super) fn pack<'a>(&self, values: impl IntoIterator<Item = &'a V>) -> Result<Vec<u8>>
    where
        V: Serialize + DeserializeOwned + 'a,
    {
        let (mut packed, mut repeated_ids) = (Vec::new(), 0);
        for value in values {
            let mut prefixes = BTreeSet::new();
            for (number, index) in self.indexes.iter().enumerate() {
                prefixes.extend((index.terms)(value)?.iter().map(|term| prefix(number, term)));
            }
            if prefixes.len() > TERMS {
                return Err(Error::Config(format!(
                    "a value has {} terms; the limit is {TERMS}",
                    prefixes.len()
                )));
            }
            let id = (self.id)(value)?;
            let prefixes = Vec::from_iter(prefixes.iter().map(Vec::as_slice).chain([ALL]));
            for part in [&id, &codec::pack(&prefixes), &encode_checked("value", value)?] {
                codec::push(&mut packed, part);
            }
            repeated_ids += id.len() * prefixes.len();
            let size = packed.len() + repeated_ids;
            if size > INDEXED_WRITE_BYTES {
                return Err(Error::TooLarge { what: "write", size, limit: INDEXED_WRITE_BYTES });
            }
        }
        Ok(packed)
    }
}
