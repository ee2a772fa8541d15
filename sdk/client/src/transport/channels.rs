//! The multiplexed connection to each node, which all of a client's members, producers and changes share.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use reqwest::RequestBuilder;
use reqwest::header::HeaderValue;
use rsc_multiplex::Channel;

/// The latest channel to each node, with the token that it was opened with. One that is replaced stays open until its
/// requests have ended, so that no member seems to hang up.
#[derive(Default)]
pub(super) struct Channels(Mutex<BTreeMap<String, (HeaderValue, Channel)>>);

impl Channels {
    fn by_node(&self) -> MutexGuard<'_, BTreeMap<String, (HeaderValue, Channel)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn to(&self, node: &str) -> Option<Channel> {
        self.by_node().get(node).map(|(_, channel)| channel).filter(|it| it.is_current()).cloned()
    }

    pub(super) fn get_or_open(
        &self,
        node: &str,
        token: &HeaderValue,
        handshake: impl FnOnce() -> RequestBuilder,
    ) -> Channel {
        let mut channels = self.by_node();
        if let Some((_, channel)) = channels.get(node).filter(|(own, it)| own == token && it.is_current()) {
            return channel.clone();
        }
        let channel = Channel::open(handshake());
        channels.insert(node.to_owned(), (token.clone(), channel.clone()));
        channel
    }
}
