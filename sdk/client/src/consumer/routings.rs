//! The routing of the streams that a consumer relays outputs to, and of its own. All its shards share one watch for each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rsc_logic::producer::Cause;
use rsc_protocol::StreamName;
use rsc_protocol::http::Routing;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, Result};
use crate::limits::MISSING_OUTPUT_POLL;
use crate::transport::coordinators::Coordinators;
use crate::transport::request::Request;
use crate::transport::routing::{RefreshRequests, watch_routing};

/// A stream's last routing, and why there is no later one.
pub(super) type Known = BTreeMap<StreamName, (Option<Arc<Routing>>, Option<Cause>)>;

type Watch = (Arc<RefreshRequests>, AbortOnDropHandle<()>);

pub(super) struct Routings {
    coordinators: Arc<Coordinators>,
    pub(super) known: watch::Sender<Known>,
    watches: Mutex<BTreeMap<StreamName, Watch>>,
}

impl Routings {
    pub(super) fn new(coordinators: Arc<Coordinators>) -> Self {
        Self { coordinators, known: watch::Sender::default(), watches: Mutex::default() }
    }

    /// Fetches a stream's routing, and follows it from there.
    pub(super) async fn require(&self, stream: &StreamName) -> Result<()> {
        let routing = fetch(&self.coordinators, stream).await?;
        publish(&self.known, stream, Ok(routing));
        self.follow(stream);
        Ok(())
    }

    pub(super) fn get(&self, stream: &StreamName) -> Option<Arc<Routing>> {
        self.known.borrow().get(stream)?.0.clone()
    }

    /// Follows a stream's routing, unless it does already.
    pub(super) fn follow(&self, stream: &StreamName) -> Arc<RefreshRequests> {
        let mut watches = self.watches.lock().unwrap_or_else(PoisonError::into_inner);
        let (refresh, _) = watches.entry(stream.clone()).or_insert_with(|| {
            let refresh = Arc::<RefreshRequests>::default();
            let start = self.get(stream).map(Arc::unwrap_or_clone);
            let task =
                follow(self.coordinators.clone(), stream.clone(), start, refresh.clone(), self.known.clone());
            (refresh, AbortOnDropHandle::new(tokio::spawn(task)))
        });
        refresh.clone()
    }
}

async fn fetch(coordinators: &Coordinators, stream: &StreamName) -> Result<Routing> {
    coordinators.call(&Request::stream(stream, &["producer-routing"])).await
}

fn publish(known: &watch::Sender<Known>, stream: &StreamName, update: Result<Routing>) {
    known.send_modify(|known| {
        let (routing, error) = known.entry(stream.clone()).or_default();
        match update {
            Ok(newer) => (*routing, *error) = (Some(Arc::new(newer)), None),
            Err(Error::UnknownStream(_)) => *error = Some(Cause::StreamDeleted(stream.clone())),
            Err(failure) => *error = Some(Cause::NoRouting(failure.to_string().into())),
        }
    });
}

/// Goes on after the stream is deleted, as outputs wait until it is created again.
async fn follow(
    coordinators: Arc<Coordinators>,
    stream: StreamName,
    mut start: Option<Routing>,
    refresh: Arc<RefreshRequests>,
    known: watch::Sender<Known>,
) {
    loop {
        if let Some(start) = start {
            let (sender, mut updates) = mpsc::channel(1);
            let forward = async {
                while let Some(update) = updates.recv().await {
                    publish(&known, &stream, update);
                }
            };
            tokio::join!(watch_routing(coordinators.clone(), start, refresh.clone(), sender), forward);
        }
        let fetched = fetch(&coordinators, &stream).await;
        start = fetched.as_ref().ok().cloned();
        publish(&known, &stream, fetched);
        if start.is_none() {
            tokio::time::sleep(MISSING_OUTPUT_POLL).await;
        }
    }
}
