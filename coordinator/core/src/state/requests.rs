//! The results of the latest changes, so that one that is sent again acts once.
//!
//! A repeat has the same id *and* the same content. Proxies reuse one id for all the calls of a trace,
//! and each of those must act.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Op, Outcome, Rejection, tuning};

type Answered = (Op, Result<Outcome, Rejection>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Requests {
    /// Under each id, oldest first.
    by_id: BTreeMap<Arc<str>, Vec<Answered>>,
    order: VecDeque<Arc<str>>,
}

impl Requests {
    pub(super) fn first_result(&self, id: &str, asked: &Op) -> Option<&Result<Outcome, Rejection>> {
        self.by_id.get(id)?.iter().find(|(op, _)| op == asked).map(|(_, result)| result)
    }

    pub(super) fn knows(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub(super) fn remember(&mut self, id: String, asked: Op, result: Result<Outcome, Rejection>) {
        let id: Arc<str> = id.into();
        self.by_id.entry(id.clone()).or_insert_with(|| Vec::with_capacity(1)).push((asked, result));
        self.order.push_back(id);
        if self.order.len() > tuning::REMEMBERED_REQUESTS
            && let Some(oldest) = self.order.pop_front()
            && let Some(mut answered) = self.by_id.remove(&oldest)
            && answered.len() > 1
        {
            answered.drain(..1);
            self.by_id.insert(oldest, answered);
        }
    }
}
