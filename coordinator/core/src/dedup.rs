//! Deduplicates users' requests: it keeps the latest results, so that a request that is sent again acts once.
//!
//! A repeat has the same id *and* the same content. Proxies reuse one id for all the calls of a trace,
//! and each of those must act.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::command::Op;
use crate::limits;
use crate::outcome::Outcome;
use crate::rejection::Rejection;

type Answered = (Op, Result<Outcome, Rejection>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Requests {
    /// Under each id, oldest first.
    by_id: BTreeMap<Arc<str>, Vec<Answered>>,
    order: VecDeque<Arc<str>>,
}

impl Requests {
    pub(crate) fn first_result(&self, id: &str, asked: &Op) -> Option<&Result<Outcome, Rejection>> {
        self.by_id.get(id)?.iter().find(|(op, _)| op == asked).map(|(_, result)| result)
    }

    pub(crate) fn knows(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub(crate) fn remember(&mut self, id: String, asked: Op, result: Result<Outcome, Rejection>) {
        let id: Arc<str> = id.into();
        self.by_id.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1)).push((asked, result));
        self.order.push_back(id);
        if self.order.len() > limits::REMEMBERED_REQUESTS
            && let Some(oldest) = self.order.pop_front()
            && let Some(mut answered) = self.by_id.remove(&oldest)
            && answered.len() > 1
        {
            answered.drain(..1);
            self.by_id.insert(oldest, answered);
        }
    }
}
