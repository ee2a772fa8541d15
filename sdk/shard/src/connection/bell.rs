//! Wakes readers when a script rings a sharded Pub/Sub channel.
//!
//! A ring is a hint, and what it carries only saves a read. Rings are lost while a subscription is down, so
//! each new subscription rings once itself. Readers still look by themselves now and then.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use redis::{PushInfo, PushKind, Value};
use rsc_protocol::slot_of;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::{Instant, sleep};

use super::router::{Request, Via};
use super::socket::Socket;
use super::{Backoff, Redis, lock};
use crate::limits;

/// A wake-up from one channel. The subscription ends with the channel's last handle.
#[derive(Debug, Clone)]
pub struct Watch(watch::Receiver<()>);

impl Watch {
    /// Waits until the bell has rung since the last call, however often. Cancel-safe.
    pub async fn rung(&mut self) {
        if self.0.changed().await.is_err() {
            // The runtime that kept the subscription is gone, and returning would make the caller spin.
            std::future::pending().await
        }
    }
}

/// The rings of one channel, each with what it carries. The subscription ends with the channel's last handle.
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

    /// Forgets the messages that have arrived, as a reader may just before it looks for itself.
    pub fn clear(&mut self) {
        self.messages = self.messages.resubscribe();
    }
}

#[derive(Default)]
struct Bell {
    rings: watch::Sender<()>,
    /// Made for the first [`Listener`].
    messages: OnceLock<broadcast::Sender<Bytes>>,
    /// Redis ended the subscription, as it does when the slot moves.
    dropped: Notify,
}

impl Bell {
    fn ring(&self, message: Bytes) {
        self.rings.send_replace(());
        if let Some(listeners) = self.messages.get() {
            _ = listeners.send(message);
        }
    }
}

/// The watched channels. Each has one task, which alone subscribes, unsubscribes and removes it.
#[derive(Default)]
pub(super) struct Bells(Mutex<HashMap<Box<[u8]>, Arc<Bell>>>);

impl Bells {
    pub(super) fn deliver(&self, mut push: PushInfo) {
        let Some(Value::BulkString(channel)) = push.data.first() else { return };
        let Some(bell) = lock(&self.0).get(channel.as_slice()).cloned() else { return };
        match push.kind {
            PushKind::SMessage => match push.data.pop() {
                Some(Value::BulkString(message)) => bell.ring(message.into()),
                _ => bell.ring(Bytes::new()),
            },
            PushKind::SUnsubscribe => bell.dropped.notify_one(),
            _ => {}
        }
    }

    fn remove_unwatched(&self, channel: &str, bell: &Bell) -> bool {
        let mut bells = lock(&self.0);
        bell.rings.receiver_count() == 0 && bells.remove(channel.as_bytes()).is_some()
    }
}

impl Redis {
    /// Watches a sharded Pub/Sub channel, over one connection for each primary. The handle also fires
    /// whenever the subscription has been made or made again.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn watch(&self, channel: &str) -> Watch {
        self.join_bell(channel).0
    }

    /// Like [`Self::watch`], for rings that carry something. The caller takes its first look unprompted.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(&self, channel: &str) -> Listener {
        let (watch, bell) = self.join_bell(channel);
        let messages = bell.messages.get_or_init(|| broadcast::Sender::new(limits::BELL_MESSAGES));
        Listener { messages: messages.subscribe(), _subscribed: watch }
    }

    fn join_bell(&self, channel: &str) -> (Watch, Arc<Bell>) {
        let mut bells = lock(&self.0.bells.0);
        if let Some(bell) = bells.get(channel.as_bytes()) {
            let mut rings = bell.rings.subscribe();
            rings.mark_changed();
            return (Watch(rings), bell.clone());
        }
        let bell = Arc::new(Bell::default());
        let rings = bell.rings.subscribe();
        bells.insert(channel.as_bytes().into(), bell.clone());
        tokio::spawn(self.clone().stay_subscribed(channel.to_owned(), bell.clone()));
        (Watch(rings), bell)
    }

    async fn stay_subscribed(self, channel: String, bell: Arc<Bell>) {
        let slot = slot_of(channel.as_bytes());
        let mut subscribe = redis::cmd("SSUBSCRIBE");
        subscribe.arg(&channel);
        let mut pauses = Backoff::new(limits::BELL_PAUSE);
        let mut warned = false;

        while !self.0.bells.remove_unwatched(&channel, &bell) {
            let mut routes = self.0.routes.subscribe();
            let answer = self.route(slot, Request::Command(&subscribe), Via::Subscriber).await;
            let socket = match answer.map(|answer| answer.socket) {
                Ok(Some(socket)) => socket,
                failed => {
                    if let Err(error) = failed
                        && !error.is_retryable()
                        && !std::mem::replace(&mut warned, true)
                    {
                        crate::warning!(%error, channel, "cannot subscribe, so readers learn of changes late");
                    }
                    if warned {
                        // No ring will come, and idle readers seldom look by themselves.
                        bell.ring(Bytes::new());
                    }
                    tokio::select! {
                        () = sleep(pauses.next()) => {}
                        () = bell.rings.closed() => {}
                    }
                    continue;
                }
            };
            pauses = Backoff::new(limits::BELL_PAUSE);
            bell.ring(Bytes::new());

            let moved = async {
                while routes.changed().await.is_ok() {
                    let routes = routes.borrow_and_update();
                    if routes.as_ref().and_then(|routes| routes.primary_of(slot)) != Some(&socket.address) {
                        return;
                    }
                }
            };
            let still_subscribed = tokio::select! {
                () = bell.rings.closed() => true,
                () = moved => true,
                () = bell.dropped.notified() => false,
                () = socket.closed() => false,
            };
            if still_subscribed {
                self.unsubscribe(&socket, &channel).await;
            } else {
                self.refresh_soon();
                sleep(pauses.next()).await;
            }
        }
    }

    async fn unsubscribe(&self, socket: &Arc<Socket>, channel: &str) {
        // The client library takes the confirmation for an unasked message, so the one reply to expect is
        // the PING's. After anything else, replies would be out of step with requests.
        let mut commands = redis::pipe();
        commands.cmd("SUNSUBSCRIBE").arg(channel).cmd("PING");
        let replies = socket.send_all(&commands, 1, Instant::now() + self.0.config.dialer.timeout).await;
        if !matches!(replies.as_deref(), Ok([Value::SimpleString(_)])) {
            socket.close();
        }
    }
}
