//! Converts snapshots between the state and formats 1 and 2.

use super::State;
use crate::stored::released::{self, Categories};
use crate::stored::{StoredError, convert};

impl released::State {
    /// The part of `state` that format 1 has, and the part that format 2 stores behind it.
    pub fn of(state: &State) -> Result<(Self, Categories), StoredError> {
        Ok((convert(state)?, convert(&state.categories)?))
    }

    /// The live state of a snapshot in format 1 or, with `categories`, in format 2.
    pub fn upgrade(&self, categories: Option<&Categories>) -> Result<State, StoredError> {
        let mut state: State = convert(self)?;
        if let Some(categories) = categories {
            state.switch(2);
            state.categories = convert(categories)?;
        }
        Ok(state)
    }
}
