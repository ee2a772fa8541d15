//! Serves a name on each Redis primary, and asks at those names in each of the three ways.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use rsc_toolkit::{RequestError, Requests, Service, Toolkit};
use tokio::time::sleep;

use super::common::{Calls, name_at, pause, retry_transient};
use crate::client::context::ClientContext;
use crate::history::{Answer, Asking, Heard, Kind, RequestOp, Tag, now};
use crate::limits::{
    PEER_FAILS_ONE_IN, PEER_WORK_MS, POLL, REDIS_PRIMARIES, REQUEST_GAP_MS, REQUEST_TIMEOUT,
    RESPONDER_CONCURRENCY, SHORT_TIMEOUT_MS,
};

type Name = Requests<Tag, Answer>;

pub(super) async fn run(ctx: &ClientContext, toolkit: &Toolkit) -> Result<()> {
    // A process can be frozen just after the toolkit has looked at a deadline, so the time at which a handler starts proves
    // nothing. But it has one thread, so the last turn of another task came before that look.
    let last_turn = Arc::new(AtomicU64::new(now()));
    let take_turns = async {
        loop {
            last_turn.store(now(), Ordering::Relaxed);
            sleep(POLL).await;
        }
    };
    let open = async |primary| {
        let name: Name =
            retry_transient(async || toolkit.requests(&name_at(primary, "requests")).await).await?;
        let name = name.concurrency(RESPONDER_CONCURRENCY);
        let service = retry_transient(async || serve(ctx, &name, last_turn.clone()).await).await?;
        anyhow::Ok((name, service))
    };
    let work = async {
        let (names, services): (Vec<_>, Vec<_>) =
            try_join_all((0..REDIS_PRIMARIES).map(open)).await?.into_iter().unzip();
        let calls = Calls::new(ctx.config.process);
        join_all(
            [Asking::One, Asking::First, Asking::Gather].map(|how| keep_asking(ctx, &names, &calls, how)),
        )
        .await;
        join_all(services.into_iter().map(Service::stop)).await;
        Ok(())
    };
    tokio::select! {
        ended = work => ended,
        never = take_turns => never,
    }
}

async fn serve(ctx: &ClientContext, name: &Name, last_turn: Arc<AtomicU64>) -> rsc_toolkit::Result<Service> {
    let (journal, process) = (ctx.journal.clone(), ctx.config.process);
    name.serve(move |call| {
        let (succeeds, since) = (fastrand::u32(..PEER_FAILS_ONE_IN) > 0, last_turn.load(Ordering::Relaxed));
        journal.record(Kind::Request(RequestOp::Run { call, succeeds, since }));
        async move {
            pause(PEER_WORK_MS).await;
            let answer = Answer(call, process);
            if succeeds { Ok(answer) } else { Err(serde_json::json!(answer).to_string()) }
        }
    })
    .await
}

async fn keep_asking(ctx: &ClientContext, names: &[Name], calls: &Calls, how: Asking) {
    while !ctx.leave.is_cancelled() {
        let timeout =
            if fastrand::bool() { Duration::from_millis(SHORT_TIMEOUT_MS) } else { REQUEST_TIMEOUT };
        let (name, call) = (names[fastrand::usize(..names.len())].timeout(timeout), calls.next());
        ctx.journal.record(Kind::Request(RequestOp::Ask { call, how }));
        let alone = |answer| Heard::Replies { answers: vec![answer], failures: Vec::new(), silent: 0 };
        let heard = match how {
            Asking::One => name.one(&call).await.map(alone),
            Asking::First => name.first(&call).await.map(alone),
            Asking::Gather => name.gather(&call).await.map(|all| {
                let answers = all.answers.into_iter().map(|(_, answer)| answer).collect();
                replies(answers, all.failures.into_iter().map(|(_, failure)| failure), all.silent)
            }),
        };
        let heard = heard.unwrap_or_else(|error| match error {
            RequestError::NoResponders(_) | RequestError::NotSent(_) => Heard::NotStarted(error.to_string()),
            RequestError::Timeout(_) => Heard::Timeout,
            failure => replies(Vec::new(), [failure].into_iter(), 0),
        });
        ctx.journal.record(Kind::Request(RequestOp::Return { call, heard }));
        ctx.leave.run_until_cancelled(pause(REQUEST_GAP_MS)).await;
    }
}

fn replies(answers: Vec<Answer>, failures: impl Iterator<Item = RequestError>, silent: usize) -> Heard {
    let of_handler = |failure: RequestError| match &failure {
        RequestError::Remote(text) => serde_json::from_str(text).map_err(|_| failure),
        _ => Err(failure),
    };
    match failures.map(of_handler).collect() {
        Ok(failures) => Heard::Replies { answers, failures, silent },
        Err(other) => Heard::Garbled(other.to_string()),
    }
}
