//! A version 1 consumer that runs by itself. Its first failed heartbeat or Redis command ends it.

use std::ops::Deref;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{Consumer, Entry, Style};

const BATCH: usize = 10;
/// Stands in for a blocking read, which would take a connection for each shard.
const IDLE: Duration = Duration::from_millis(20);

/// A running [`Consumer`], to which it dereferences. Dropping it is `kill -9`: it says nothing to anyone, and
/// what it has read stays pending.
pub struct Running {
    consumer: Consumer,
    stop: watch::Sender<bool>,
    task: JoinHandle<Result<()>>,
}

impl Consumer {
    /// Beats, reads, and acknowledges each entry once `handler` has finished it.
    pub fn run<F>(self, handler: impl Fn(Entry) -> F + Send + Sync + 'static) -> Running
    where
        F: Future<Output = ()> + Send,
    {
        let (consumer, (stop, stopped)) = (self.clone(), watch::channel(false));
        let task = tokio::spawn(async move {
            match self.style {
                Style::Python => self.take_turns(&handler, &stopped).await?,
                Style::Jvm => self.work_and_beat(&handler, &stopped).await?,
            }
            self.leave().await
        });
        Running { consumer, stop, task }
    }

    async fn take_turns<F: Future>(
        &self,
        handler: &impl Fn(Entry) -> F,
        stopped: &watch::Receiver<bool>,
    ) -> Result<()> {
        let mut due = Instant::now();
        while !*stopped.borrow() {
            if Instant::now() >= due {
                self.beat().await?;
                due = Instant::now() + self.client.heartbeat;
            }
            self.poll(handler).await?;
        }
        Ok(())
    }

    async fn work_and_beat<F: Future>(
        &self,
        handler: &impl Fn(Entry) -> F,
        stopped: &watch::Receiver<bool>,
    ) -> Result<()> {
        let (finish, mut finished) = watch::channel(false);
        let work = async {
            while !*stopped.borrow() {
                self.poll(handler).await?;
            }
            finish.send_replace(true);
            anyhow::Ok(())
        };
        let beats = async {
            loop {
                self.beat().await?;
                if timeout(self.client.heartbeat, finished.changed()).await.is_ok() {
                    return Ok(());
                }
            }
        };
        tokio::try_join!(work, beats).map(drop)
    }

    async fn poll<F: Future>(&self, handler: &impl Fn(Entry) -> F) -> Result<()> {
        let mut idle = true;
        for shard in self.owned() {
            for entry in self.read_shard(shard, BATCH).await? {
                handler(entry.clone()).await;
                self.ack(&entry).await?;
                idle = false;
            }
        }
        if idle {
            sleep(IDLE).await;
        }
        Ok(())
    }
}

impl Running {
    /// Finishes what it has read, and leaves the group. It fails with whatever ended the consumer before.
    pub async fn stop(mut self) -> Result<()> {
        self.stop.send_replace(true);
        (&mut self.task).await?
    }

    /// Whether a failure has ended it.
    pub fn has_failed(&self) -> bool {
        self.task.is_finished()
    }
}

impl Deref for Running {
    type Target = Consumer;

    fn deref(&self) -> &Consumer {
        &self.consumer
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
