//! The Pub/Sub channels that this process watches, and the delivery of their messages to its handles.
//!
//! A notification is only a hint, and its payload only saves a read. Notifications are lost while a subscription is
//! down, so each new subscription delivers an empty one, and readers still poll now and then.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::{Notify, broadcast, watch};

use crate::limits;
use crate::sync::lock;

/// Notifications from one channel, without their payloads. The subscription ends with the channel's last handle.
#[derive(Debug, Clone)]
pub struct Watch(watch::Receiver<()>);

impl Watch {
    /// Waits until a notification has arrived since the last call. Several count as one. Cancel-safe.
    pub async fn notified(&mut self) {
        if self.0.changed().await.is_err() {
            // The runtime that kept the subscription is gone, and returning would make the caller spin.
            std::future::pending().await
        }
    }
}

/// Notifications from one channel, with their payloads. The subscription ends with the channel's last handle.
#[derive(Debug)]
pub struct Listener {
    messages: broadcast::Receiver<Bytes>,
    _subscribed: Watch,
}

impl Listener {
    /// Waits for the next message. An empty one also stands for any that may have been lost, because the
    /// subscription was down or this handle fell behind. Cancel-safe.
    pub async fn next(&mut self) -> Bytes {
        match self.messages.recv().await {
            Ok(message) => message,
            Err(broadcast::error::RecvError::Lagged(_)) => Bytes::new(),
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }

    /// Discards the messages that have arrived. A reader does this just before it polls, as the poll covers them.
    pub fn clear(&mut self) {
        self.messages = self.messages.resubscribe();
    }
}

#[derive(Default)]
pub(crate) struct Channel {
    pub watchers: watch::Sender<()>,
    /// Made for the first [`Listener`].
    messages: OnceLock<broadcast::Sender<Bytes>>,
    /// Redis ended the subscription, as it does when the slot moves.
    pub unsubscribed: Notify,
}

impl Channel {
    /// A handle for the messages from now on. `watch` keeps the subscription alive.
    pub(crate) fn listener(&self, watch: Watch) -> Listener {
        let messages = self.messages.get_or_init(|| broadcast::Sender::new(limits::LISTENER_MESSAGES));
        Listener { messages: messages.subscribe(), _subscribed: watch }
    }

    pub(crate) fn notify(&self, message: Bytes) {
        self.watchers.send_replace(());
        if let Some(listeners) = self.messages.get() {
            _ = listeners.send(message);
        }
    }
}

/// The watched channels by name. Each has one task, and only that task subscribes, unsubscribes and removes it.
#[derive(Default)]
pub(crate) struct Channels(Mutex<HashMap<Box<[u8]>, Arc<Channel>>>);

impl Channels {
    pub(crate) fn deliver(&self, mut push: PushInfo) {
        let Some(Value::BulkString(name)) = push.data.first() else { return };
        let Some(channel) = lock(&self.0).get(name.as_slice()).cloned() else { return };
        match push.kind {
            PushKind::SMessage => match push.data.pop() {
                Some(Value::BulkString(message)) => channel.notify(message.into()),
                _ => channel.notify(Bytes::new()),
            },
            PushKind::SUnsubscribe => channel.unsubscribed.notify_one(),
            _ => {}
        }
    }

    /// A new handle on `name`. If it is the first, `start` must spawn the task that subscribes.
    pub(crate) fn join(&self, name: &str, start: impl FnOnce(Arc<Channel>)) -> (Watch, Arc<Channel>) {
        let mut channels = lock(&self.0);
        if let Some(channel) = channels.get(name.as_bytes()) {
            let mut watchers = channel.watchers.subscribe();
            watchers.mark_changed();
            return (Watch(watchers), channel.clone());
        }
        let channel = Arc::new(Channel::default());
        let watchers = channel.watchers.subscribe();
        channels.insert(name.as_bytes().into(), channel.clone());
        start(channel.clone());
        (Watch(watchers), channel)
    }

    pub(crate) fn remove_unwatched(&self, name: &str, channel: &Channel) -> bool {
        let mut channels = lock(&self.0);
        channel.watchers.receiver_count() == 0 && channels.remove(name.as_bytes()).is_some()
    }
}
