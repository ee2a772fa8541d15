//! A TCP proxy that fails on request. It never reorders the bytes of one connection, and alters them only if asked.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::limits::{CHUNK_BYTES, DROP_GRACE, HELD_BYTES, POLL, PROBE, TIMEOUT};
use crate::{Port, retry};

/// Forwards connections to one address. It runs on the Tokio runtime that started it.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
    listener: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    target: SocketAddr,
    /// Each change ends the connections that are open.
    cuts: watch::Sender<()>,
    black_hole: watch::Sender<bool>,
    traps: Mutex<Vec<Trap>>,
    accepted: AtomicUsize,
    replacements: Mutex<Vec<(Vec<u8>, Vec<u8>)>>,
}

/// A fault that waits for a request.
struct Trap {
    needle: Vec<u8>,
    sprung: watch::Sender<bool>,
    /// Present if the request is to be held, absent if its reply is to be dropped.
    release: Option<oneshot::Receiver<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Proxy {
    /// Starts forwarding to `target`, which need not listen yet.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        let shared = Shared {
            target,
            cuts: watch::Sender::new(()),
            black_hole: watch::Sender::new(false),
            traps: Mutex::default(),
            accepted: AtomicUsize::new(0),
            replacements: Mutex::default(),
        };
        let proxy = Self { port: Port::reserve()?, shared: Arc::new(shared), listener: Mutex::default() };
        proxy.heal().await?;
        Ok(proxy)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// How many connections it has accepted so far.
    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(Ordering::Relaxed)
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Closes every connection and stops listening, until [`heal`](Self::heal).
    pub async fn refuse(&self) {
        let listener = lock(&self.listener).take();
        if let Some(listener) = listener {
            listener.abort();
            let _ = listener.await;
        }
        self.cut();
    }

    /// Passes nothing either way and closes nothing, like a partition. What was sent arrives after
    /// [`heal`](Self::heal), unless the connections are [`cut`](Self::cut) first.
    pub fn black_hole(&self) {
        self.shared.black_hole.send_replace(true);
    }

    /// Ends [`refuse`](Self::refuse) and [`black_hole`](Self::black_hole).
    pub async fn heal(&self) -> Result<()> {
        self.shared.black_hole.send_replace(false);
        if lock(&self.listener).is_none() {
            let listener = retry("the proxy's port", || TcpListener::bind(self.address())).await?;
            *lock(&self.listener) = Some(tokio::spawn(accept(listener, self.shared.clone())));
        }
        Ok(())
    }

    /// Closes everything and listens again, as a restarted load balancer does.
    pub async fn restart(&self) -> Result<()> {
        self.refuse().await;
        self.heal().await
    }

    /// Lets the next request that contains `needle` through, then closes its connection in place of the reply.
    /// An empty needle matches any request. A needle must not span two of the client's writes.
    pub fn drop_reply_to(&self, needle: impl AsRef<[u8]>) -> DroppedReply {
        DroppedReply(self.set_trap(needle.as_ref(), None))
    }

    /// Holds back the next request that contains `needle`, and all that follows on its connection. It reaches the
    /// server on [`HeldRequest::release`], even if the client has given up or was [`cut`](Self::cut) meanwhile.
    pub fn hold_request(&self, needle: impl AsRef<[u8]>) -> HeldRequest {
        let (release, released) = oneshot::channel();
        HeldRequest { sprung: self.set_trap(needle.as_ref(), Some(released)), release }
    }

    /// From now on, replaces the first `from` in each read of the server's replies. It must not span two reads.
    pub fn replace_in_replies(&self, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) {
        lock(&self.shared.replacements).push((from.as_ref().to_vec(), to.as_ref().to_vec()));
    }

    fn set_trap(&self, needle: &[u8], release: Option<oneshot::Receiver<()>>) -> watch::Receiver<bool> {
        let (sprung, watcher) = watch::channel(false);
        lock(&self.shared.traps).push(Trap { needle: needle.to_vec(), sprung, release });
        watcher
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Proxy({} -> {})", self.address(), self.shared.target)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(listener) = lock(&self.listener).take() {
            listener.abort();
        }
        self.cut();
    }
}

/// Proof that [`Proxy::drop_reply_to`] took hold.
#[derive(Debug)]
pub struct DroppedReply(watch::Receiver<bool>);

impl DroppedReply {
    /// Waits until the reply has been dropped.
    ///
    /// # Panics
    ///
    /// If none is within a minute.
    pub async fn dropped(&self) {
        assert!(until_sprung(&self.0).await, "the proxy saw no reply to drop");
    }
}

/// A request that [`Proxy::hold_request`] keeps back. Dropping this discards the request and its connection.
#[derive(Debug)]
#[must_use = "dropping this discards the request"]
pub struct HeldRequest {
    sprung: watch::Receiver<bool>,
    release: oneshot::Sender<()>,
}

impl HeldRequest {
    /// Waits until a request is being held.
    ///
    /// # Panics
    ///
    /// If none is within a minute.
    pub async fn caught(&self) {
        assert!(until_sprung(&self.sprung).await, "the proxy saw no request to hold");
    }

    /// Waits for the request and passes it on. If its client is gone, this also waits for the server's answer.
    pub async fn release(mut self) {
        self.caught().await;
        let _ = self.release.send(());
        // The connection drops the trap once it has delivered.
        while self.sprung.changed().await.is_ok() {}
    }
}

async fn until_sprung(sprung: &watch::Receiver<bool>) -> bool {
    matches!(timeout(TIMEOUT, sprung.clone().wait_for(|sprung| *sprung)).await, Ok(Ok(_)))
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                shared.accepted.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(relay(client, shared.cuts.subscribe(), shared.clone()));
            }
            Err(_) => sleep(POLL).await,
        }
    }
}

/// A caught request, with all that followed it.
struct Held {
    bytes: Vec<u8>,
    release: oneshot::Receiver<()>,
    _undelivered: watch::Sender<bool>,
}

async fn relay(
    mut client: TcpStream,
    mut cut: watch::Receiver<()>,
    shared: Arc<Shared>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(shared.target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut held, doomed) = (None, OnceLock::new());
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        biased;
        _ = cut.changed() => {}
        _ = shared.pass_requests(from_client, to_server, &mut held, &doomed) => {}
        _ = shared.pass_replies(from_server, to_client, &doomed) => {}
    }
    drop(client);
    if let Some(held) = &mut held
        && (&mut held.release).await.is_ok()
    {
        server.write_all(&held.bytes).await?;
        let _ = timeout(PROBE, server.read(&mut [0])).await;
    }
    Ok(())
}

impl Shared {
    async fn until_open(&self) {
        let _ = self.black_hole.subscribe().wait_for(|black_hole| !black_hole).await;
    }

    fn replaced<'a>(&self, replies: &'a [u8]) -> Cow<'a, [u8]> {
        lock(&self.replacements).iter().fold(replies.into(), |replies, (from, to)| {
            match replies.windows(from.len()).position(|window| window == from) {
                Some(at) => [&replies[..at], to, &replies[at + from.len()..]].concat().into(),
                None => replies,
            }
        })
    }

    fn trap_for(&self, request: &[u8]) -> Option<Trap> {
        let mut traps = lock(&self.traps);
        let matches = |trap: &Trap| {
            trap.needle.is_empty() || request.windows(trap.needle.len()).any(|window| window == trap.needle)
        };
        traps.iter().position(matches).map(|index| traps.remove(index))
    }

    async fn pass_requests(
        &self,
        mut client: ReadHalf<'_>,
        mut server: WriteHalf<'_>,
        held: &mut Option<Held>,
        doomed: &OnceLock<watch::Sender<bool>>,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let read = client.read(&mut buffer).await;
            self.until_open().await;
            let chunk = &buffer[..read?];
            if chunk.is_empty() {
                return Ok(());
            }
            // A doomed connection leaves further traps to the connections after it.
            let trap = if doomed.get().is_none() { self.trap_for(chunk) } else { None };
            match trap {
                None => server.write_all(chunk).await?,
                Some(Trap { sprung, release: None, .. }) => {
                    doomed.get_or_init(|| sprung);
                    server.write_all(chunk).await?;
                }
                Some(Trap { sprung, release: Some(release), .. }) => {
                    sprung.send_replace(true);
                    let waiting = held.insert(Held { bytes: chunk.to_vec(), release, _undelivered: sprung });
                    let released = loop {
                        tokio::select! {
                            released = &mut waiting.release => break released.is_ok(),
                            read = client.read_buf(&mut waiting.bytes), if waiting.bytes.len() < HELD_BYTES => {
                                if read? == 0 {
                                    return Ok(());
                                }
                            }
                        }
                    };
                    match held.take() {
                        Some(request) if released => server.write_all(&request.bytes).await?,
                        _ => return Ok(()),
                    }
                }
            }
        }
    }

    async fn pass_replies(
        &self,
        mut server: ReadHalf<'_>,
        mut client: WriteHalf<'_>,
        doomed: &OnceLock<watch::Sender<bool>>,
    ) -> std::io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let read = server.read(&mut buffer).await;
            self.until_open().await;
            let chunk = &buffer[..read?];
            if chunk.is_empty() {
                return Ok(());
            }
            if let Some(dropped) = doomed.get() {
                dropped.send_replace(true);
                sleep(DROP_GRACE).await;
                return Ok(());
            }
            client.write_all(&self.replaced(chunk)).await?;
        }
    }
}
