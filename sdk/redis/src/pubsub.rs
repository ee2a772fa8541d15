//! Keeps each watched channel subscribed on the primary of its slot, through reconnects, migrations and failovers.

use std::sync::Arc;

use bytes::Bytes;
use redis::Value;
use rsc_protocol::slot_of;
use tokio::time::{Instant, sleep};

use crate::channels::{Channel, Listener, Watch};
use crate::connection::Connection;
use crate::deployment::Redis;
use crate::limits;
use crate::router::{Request, Via};

impl Redis {
    /// Watches a sharded Pub/Sub channel, over one connection for each primary. The handle also fires
    /// whenever the subscription has been made or made again.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn watch(&self, name: &str) -> Watch {
        self.join_channel(name).0
    }

    /// Like [`Self::watch`], for notifications with a payload. The first one may be long in coming, so the caller
    /// should poll once at the start.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn listen(&self, name: &str) -> Listener {
        let (watch, channel) = self.join_channel(name);
        channel.listener(watch)
    }

    fn join_channel(&self, name: &str) -> (Watch, Arc<Channel>) {
        self.0
            .channels
            .join(name, |channel| drop(tokio::spawn(self.clone().stay_subscribed(name.to_owned(), channel))))
    }

    async fn stay_subscribed(self, name: String, channel: Arc<Channel>) {
        let slot = slot_of(name.as_bytes());
        let mut subscribe = redis::cmd("SSUBSCRIBE");
        subscribe.arg(&name);
        let mut backoff = limits::RESUBSCRIBE_BACKOFF;
        let mut warned = false;

        while !self.0.channels.remove_unwatched(&name, &channel) {
            let mut routes = self.0.routes.subscribe();
            let answer = self.route(slot, Request::Command(&subscribe), Via::Subscriber).await;
            let connection = match answer.map(|answer| answer.connection) {
                Ok(Some(connection)) => connection,
                failed => {
                    if let Err(error) = failed
                        && !error.is_retryable()
                        && !std::mem::replace(&mut warned, true)
                    {
                        crate::warning!(%error, channel = name, "cannot subscribe, so readers learn of changes late");
                    }
                    if warned {
                        // No notification will come, and idle readers seldom poll, so wake them on each attempt.
                        channel.notify(Bytes::new());
                    }
                    tokio::select! {
                        () = sleep(backoff.next_jittered()) => {}
                        () = channel.watchers.closed() => {}
                    }
                    continue;
                }
            };
            backoff.reset();
            channel.notify(Bytes::new());

            let moved = async {
                while routes.changed().await.is_ok() {
                    let routes = routes.borrow_and_update();
                    if routes.as_ref().and_then(|routes| routes.primary_of(slot)) != Some(&connection.address)
                    {
                        return;
                    }
                }
            };
            let still_subscribed = tokio::select! {
                () = channel.watchers.closed() => true,
                () = moved => true,
                () = channel.unsubscribed.notified() => false,
                () = connection.closed() => false,
            };
            if still_subscribed {
                self.unsubscribe(&connection, &name).await;
            } else {
                self.refresh_soon();
                sleep(backoff.next_jittered()).await;
            }
        }
    }

    async fn unsubscribe(&self, connection: &Arc<Connection>, name: &str) {
        // The `redis` crate treats the confirmation as a push message, so the only reply to expect is the PING's.
        // After any other outcome, replies could be matched with the wrong requests.
        let mut commands = redis::pipe();
        commands.cmd("SUNSUBSCRIBE").arg(name).cmd("PING");
        let replies = connection.send_all(&commands, 1, Instant::now() + self.timeout()).await;
        if !matches!(replies.as_deref(), Ok([Value::SimpleString(_)])) {
            connection.close();
        }
    }
}
