//! `rscctl consume`: prints a group's records, in the group's order.
//!
//! A record is acknowledged only after the operating system has taken its whole line.

mod exec;
mod handling;
mod idle;
mod output;
mod post;
mod stage;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, StreamExt};
use rsc::{ConsumerBuilder, GroupName, MemberId, StreamName};
use tokio_util::sync::CancellationToken;

use self::exec::Exec;
use self::handling::Handling;
use self::idle::Activity;
use self::output::Output;
use self::post::Post;
use crate::connection::Connection;
use crate::limits::{CONSUME_BATCH, LEAVE_TIMEOUT};
use crate::signals::Signals;
use crate::sink::{Sink, Written};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    stream: StreamName,
    /// The consumer group
    #[arg(long, short, value_name = "GROUP")]
    group: GroupName,
    /// This consumer's name in the group [default: made from the host name]
    #[arg(long, value_name = "ID")]
    member_id: Option<MemberId>,
    /// Keep this member's shards for it across a restart, until the group's lease ends
    #[arg(long, requires = "member_id")]
    static_member: bool,
    /// The most records in one read from Redis
    #[arg(long, value_name = "N", default_value_t = CONSUME_BATCH)]
    batch_size: usize,
    /// Copy each record, with its key, to this stream exactly once, in place of printing it
    ///
    /// With --exec, each line that the command prints is stored there instead, under the record's key.
    #[arg(long, value_name = "STREAM", conflicts_with = "post")]
    to: Option<StreamName>,
    #[command(flatten)]
    exec: exec::Args,
    #[command(flatten)]
    post: post::Args,
    #[command(flatten)]
    handling: handling::Args,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Exit once no record has come for this long, and none is waiting
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    idle_exit: Option<Duration>,
}

pub(crate) async fn run(args: Args, connection: &Connection) -> Result<()> {
    let mut signals = Signals::catch()?;
    let client = tokio::select! {
        client = connection.client() => client?,
        () = signals.next() => return Ok(()),
    };
    if let Some(to) = &args.to {
        let admin = client.admin();
        tokio::select! {
            checked = stage::check(&admin, &args.stream, to) => checked?,
            () = signals.next() => return Ok(()),
        }
    }
    let redis = connection.direct_redis()?;
    let (activity, stop) = (Arc::new(Activity::new()), CancellationToken::new());
    let stdout = Sink::new(
        "standard output is not being read; the group will get the last records again",
        std::io::stdout(),
        stop.clone(),
    );
    let stdout = stdout.context("cannot use standard output")?;
    let handling = Arc::new(Handling::new(args.handling, activity.clone(), stop.clone())?);
    let exec = Exec::new(args.exec, stdout.clone(), args.to.clone(), handling.clone()).await?;
    let post = Post::new(args.post, handling)?;
    let output = Output::new(stdout, args.to.clone(), activity.clone(), stop.clone());
    let mut consumer = activity
        .track(client.consumer(&args.stream, &args.group))
        .batch_size(args.batch_size)
        .static_member(args.static_member)
        .shutdown_on(stop.clone().cancelled_owned())
        .shutdown_timeout(LEAVE_TIMEOUT);
    if let Some(id) = &args.member_id {
        consumer = consumer.member_id(id);
    }
    if let Some(to) = &args.to {
        consumer = consumer.output(to);
    }

    let printing = async {
        if let Some(exec) = &exec {
            return exec.run(consumer).await;
        } else if let Some(post) = &post {
            return post.run(consumer).await;
        }
        match args.max {
            Some(max) => print_some(consumer, &output, max).await,
            None => print_all(consumer, &output, &stop).await,
        }
    };
    let idling = async {
        if let Some(limit) = args.idle_exit {
            activity.until_idle(limit, &redis, &client.admin(), &args.stream, &args.group).await;
            stop.cancel();
        }
        std::future::pending().await
    };
    let mut is_interrupted = false;
    let interrupts = async {
        signals.next().await;
        is_interrupted = true;
        stop.cancel();
        signals.next().await;
        bail!("stopped before the last records were acknowledged; the group will get them again")
    };
    let result = tokio::select! {
        result = printing => result,
        never = idling => never,
        result = interrupts => result,
    };
    if let Some(exec) = exec {
        exec.finish().await;
    }
    if args.to.is_some() {
        match stage::left_waiting(&client.admin(), (&args.stream, &args.group), args.member_id.as_ref()).await
        {
            // Nothing is lost, but whoever waits for this run to end counts on its outputs.
            Ok(Some(waiting)) if result.is_ok() && !is_interrupted => bail!(waiting),
            Ok(Some(waiting)) => terminal::note(format!("warning: {waiting}")),
            Err(unknown) if result.is_ok() => terminal::note(format!("warning: {unknown:#}")),
            Ok(None) | Err(_) => {}
        }
    }
    result
}

async fn print_all(consumer: ConsumerBuilder, output: &Output, stop: &CancellationToken) -> Result<()> {
    let failure = Arc::new(Mutex::new(None));
    let shared = (output.clone(), stop.clone(), failure.clone());
    let ended = consumer.run_batch(move |messages| {
        let (output, stop, failure) = shared.clone();
        async move {
            match output.write(&messages).await {
                Ok(Written::All) => return Ok(()),
                Ok(Written::GivenUp) => {}
                Err(error) => {
                    failure.lock().expect("no holder panics").get_or_insert(error);
                    stop.cancel();
                }
            }
            Err("the batch was not written")
        }
    });
    let ended = ended.await;
    let failure = failure.lock().expect("no holder panics").take();
    failure.map_or(ended.map_err(Into::into), Err)
}

/// A batch is acknowledged whole or not at all, so an exact count needs records one by one.
async fn print_some(consumer: ConsumerBuilder, output: &Output, max: u64) -> Result<()> {
    let mut deliveries = consumer.parallelism(1).subscribe().await?;
    let printed = async {
        let (mut left, mut ready) = (max, Vec::new());
        while left > 0
            && let Some(first) = deliveries.next().await
        {
            ready.push(first?);
            while ready.len() < CONSUME_BATCH
                && (ready.len() as u64) < left
                && let Some(Some(next)) = deliveries.next().now_or_never()
            {
                ready.push(next?);
            }
            if output.write(ready.iter().map(|delivery| &**delivery)).await? == Written::GivenUp {
                break;
            }
            left -= ready.len() as u64;
            ready.drain(..).for_each(rsc::Delivery::ack);
        }
        anyhow::Ok(())
    };
    let printed = printed.await;
    let closed = deliveries.close().await;
    printed.and(closed.map_err(Into::into))
}
