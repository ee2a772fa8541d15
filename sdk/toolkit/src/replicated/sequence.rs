//! The contents of a list. Each element is stored with an id, so no two are alike, and none ever moves.

use std::collections::{HashSet, VecDeque};

use bytes::Bytes;

use super::change::{Change, Data, Item};
use super::copy::{Contents, SizedChange};
use crate::codec::{self, Parts};

pub(super) struct Sequence<T>(pub VecDeque<Item<T>>);

/// An element without its id.
pub(super) fn json_of(stored: &[u8]) -> &[u8] {
    stored.iter().position(|&byte| byte == b' ').map_or(stored, |space| &stored[space + 1..])
}

fn item<T: Data>(stored: &[u8]) -> Item<T> {
    Item::new(stored, json_of(stored))
}

fn sized<T: Data>(index: usize, old: Option<&Item<T>>, new: Option<&Item<T>>) -> SizedChange<Sequence<T>> {
    (Ok(Change::new(index, old.cloned(), new.cloned())), 0)
}

impl<T: Data> Sequence<T> {
    /// The indexes must be in falling order.
    fn remove(&mut self, indexes: Bytes, emit: &mut dyn FnMut(SizedChange<Self>)) -> Option<()> {
        let mut indexes: Vec<usize> =
            Parts(indexes).map(|index| codec::parse(&index)).collect::<Option<_>>()?;
        if !indexes.is_sorted_by(|a, b| a > b) || *indexes.first()? >= self.0.len() {
            return None;
        }
        indexes.iter().for_each(|&index| emit(sized(index, self.0.get(index), None)));
        if let [index] = indexes[..] {
            return self.0.remove(index).map(drop);
        }
        let mut at = 0..;
        self.0.retain(|_| {
            let at = at.next();
            indexes.pop_if(|index| Some(*index) == at).is_none()
        });
        Some(())
    }
}

impl<T: Data> Contents for Sequence<T> {
    type Key = usize;
    type Value = T;

    fn load(stored: Vec<Bytes>) -> Self {
        Self(stored.iter().map(|stored| item(stored)).collect())
    }

    fn apply(&mut self, effect: Bytes, emit: &mut dyn FnMut(SizedChange<Self>)) -> Option<()> {
        let mut parts = Parts(effect);
        let (verb, place) = (parts.next()?, parts.next()?);
        if verb == "-" {
            return self.remove(place, emit);
        }
        let (index, new) = (codec::parse(&place)?, item(&parts.next()?));
        if verb == "+" && index <= self.0.len() {
            emit(sized(index, None, Some(&new)));
            self.0.insert(index, new);
        } else {
            let old = self.0.get_mut(index)?;
            emit(sized(index, Some(old), Some(&new)));
            *old = new;
        }
        Some(())
    }

    fn difference(&self, new: &Self, emit: &mut dyn FnMut(SizedChange<Self>)) {
        let stays: HashSet<&[u8]> = new.0.iter().map(|item| &*item.stored).collect();
        for (index, old) in self.0.iter().enumerate().rev().filter(|(_, old)| !stays.contains(&*old.stored)) {
            emit(sized(index, Some(old), None));
        }
        let mut kept = self.0.iter().filter(|old| stays.contains(&*old.stored)).peekable();
        for (index, item) in new.0.iter().enumerate() {
            if kept.next_if(|old| old.stored == item.stored).is_none() {
                emit(sized(index, None, Some(item)));
            }
        }
        // Only if another program has reordered the list.
        kept.for_each(|old| emit(sized(new.0.len(), Some(old), None)));
    }
}

impl<T> Default for Sequence<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Clone for Sequence<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
