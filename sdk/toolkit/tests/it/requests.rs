//! Each call has one outcome, and expired work is not started.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::poll;
use rsc_testkit::eventually;
use rsc_toolkit::{Error, RequestError, Requests, Service, Toolkit};
use tokio::sync::Notify;

use crate::world::{TIMEOUT, World, soon};

on_both!(
    each_way_to_fail_has_its_own_error,
    first_takes_a_success_over_a_failure,
    gather_waits_for_all_and_counts_the_silent,
    one_request_goes_to_one_worker,
    the_turns_of_a_worker_that_takes_nothing_go_to_another,
    a_claim_of_release_0_1_0_counts_and_ours_has_its_form,
    a_key_that_a_call_creates_expires,
    a_slow_handler_holds_up_no_other_and_a_panic_fails_one_call,
    a_request_that_expired_while_it_waited_is_not_started,
    a_service_that_stops_answers_what_was_sent_to_it,
);

const BRIEF: Duration = Duration::from_millis(200);

pub(crate) async fn sums(toolkit: &Toolkit) -> Requests<u32, u32> {
    toolkit.requests("sums").await.unwrap().timeout(TIMEOUT)
}

pub(crate) async fn adding(toolkit: &Toolkit, term: u32) -> Service {
    sums(toolkit).await.serve(move |n| async move { Ok::<_, Infallible>(n + term) }).await.unwrap()
}

async fn until_appended(world: &World, entries: u32) {
    let log = world.key("sums", "log");
    eventually("the requests", async || world.call::<u32>(&["XLEN", &log]).await >= entries).await;
}

async fn each_way_to_fail_has_its_own_error(world: World) {
    let toolkit = world.process().await;
    let ask = sums(&toolkit).await;
    let nobody = RequestError::NoResponders("sums".into());
    assert_eq!((ask.one(&1).await, ask.first(&1).await), (Err(nobody.clone()), Err(nobody.clone())));
    assert_eq!(ask.gather(&1).await, Err(nobody));
    assert!(matches!(ask.timeout(Duration::MAX).one(&1).await, Err(RequestError::NotSent(Error::Config(_)))));

    let mut responder = sums(&world.process().await).await.responder().await.unwrap();
    let (refused, ()) = tokio::join!(ask.one(&1), async {
        let request = soon(responder.recv()).await.unwrap();
        assert_eq!((*request, request.origin(), request.is_own()), (1, toolkit.origin(), false));
        request.fail("out of stock").await.unwrap();
    });
    assert_eq!(refused, Err(RequestError::Remote("out of stock".into())));
    let (dropped, _) = tokio::join!(ask.one(&2), async { drop(soon(responder.recv()).await) });
    assert!(matches!(dropped, Err(RequestError::Remote(cause)) if cause.contains("dropped")));

    let bad_request = toolkit.requests::<String, u32>("sums").await.unwrap().timeout(TIMEOUT);
    let bad_reply = toolkit.requests::<u32, String>("sums").await.unwrap().timeout(TIMEOUT);
    let calls = async { (bad_request.one(&"three".into()).await, bad_reply.one(&4).await) };
    let ((request, reply), _) =
        tokio::join!(calls, async { soon(responder.recv()).await.unwrap().respond(&4).await });
    assert!(matches!(request, Err(RequestError::Decode(cause)) if cause.contains("the request as u32")));
    assert!(matches!(reply, Err(RequestError::Decode(cause)) if cause.contains("the reply as")));

    assert_eq!(ask.timeout(BRIEF).one(&5).await, Err(RequestError::Timeout(BRIEF)));
    assert_eq!(ask.timeout(BRIEF).gather(&5).await, Err(RequestError::Timeout(BRIEF)));
}

async fn first_takes_a_success_over_a_failure(world: World) {
    let ask = sums(&world.process().await).await;
    let (mut quick, mut slow) = (ask.responder().await.unwrap(), ask.responder().await.unwrap());
    let respond = async {
        soon(quick.recv()).await.unwrap().fail("not mine").await.unwrap();
        soon(slow.recv()).await.unwrap().respond(&7).await.unwrap();
        soon(quick.recv()).await.unwrap().fail("not mine").await.unwrap();
        soon(slow.recv()).await.unwrap().fail("nor mine").await.unwrap();
        soon(quick.recv()).await.unwrap().respond(&9).await.unwrap();
    };
    let (outcomes, ()) =
        tokio::join!(async { [ask.first(&1).await, ask.first(&2).await, ask.first(&3).await] }, respond);
    assert_eq!(outcomes, [Ok(7), Err(RequestError::Remote("not mine".into())), Ok(9)]);
}

async fn gather_waits_for_all_and_counts_the_silent(world: World) {
    let (a, b) = (world.process().await, world.process().await);
    let ask = sums(&a).await;
    let failing = ask.serve(|_| async { Err("closed") }).await.unwrap();
    let _services = (adding(&a, 1).await, adding(&b, 2).await, failing);

    let mut gathered = ask.gather(&10).await.unwrap();
    gathered.answers.sort_by_key(|&(_, sum)| sum);
    assert_eq!(gathered.answers, [(a.origin(), 11), (b.origin(), 12)]);
    assert_eq!(
        (gathered.failures, gathered.silent),
        (vec![(a.origin(), RequestError::Remote("closed".into()))], 0)
    );

    let _mute = ask.responder().await.unwrap();
    eventually("all but one to answer in time", async || {
        ask.timeout(BRIEF).gather(&20).await.is_ok_and(|some| (some.answers.len(), some.silent) == (2, 1))
    })
    .await;
}

async fn one_request_goes_to_one_worker(world: World) {
    let (worked, mut services) = (Arc::new(Mutex::new(Vec::new())), Vec::new());
    for worker in 0..3 {
        let worked = worked.clone();
        let work = move |n| {
            worked.lock().unwrap().push((n, worker));
            async move {
                tokio::time::sleep(Duration::from_millis(2)).await;
                Ok::<_, Infallible>(n)
            }
        };
        services.push(sums(&world.process().await).await.concurrency(2).serve(work).await.unwrap());
    }
    let ask = sums(&world.process().await).await;
    // It is present and takes nothing, like a worker that has just died.
    let _stuck = ask.responder().await.unwrap();
    let numbers: Vec<u32> = (0..200).collect();
    let answers = join_all(numbers.iter().map(|n| ask.one(n))).await;
    assert!(answers.into_iter().eq(numbers.iter().copied().map(Ok)));

    join_all(services.into_iter().map(Service::stop)).await;
    let mut worked = worked.lock().unwrap();
    worked.sort();
    assert_eq!(worked.iter().map(|&(n, _)| n).collect::<Vec<_>>(), numbers);
    assert!(worked.iter().map(|&(_, worker)| worker).collect::<BTreeSet<_>>().len() > 1);
}

async fn the_turns_of_a_worker_that_takes_nothing_go_to_another(world: World) {
    let ask = sums(&world.process().await).await;
    let _stuck = (ask.responder().await.unwrap(), ask.responder().await.unwrap());
    let _service = adding(&world.process().await, 1).await;
    for n in 0..30 {
        assert_eq!(ask.one(&n).await, Ok(n + 1));
    }
}

async fn a_claim_of_release_0_1_0_counts_and_ours_has_its_form(world: World) {
    let (toolkit, claims) = (world.process().await, world.key("sums", "claims"));
    let (ask, serve) = (sums(&toolkit).await, sums(&world.process().await).await);
    let (mut responder, _rival) = (serve.responder().await.unwrap(), serve.responder().await.unwrap());
    let mut answer = async |n| {
        let respond = async {
            let request = soon(responder.recv()).await.unwrap();
            assert_eq!(*request, n);
            request.respond(&n).await.unwrap();
        };
        assert_eq!(tokio::join!(ask.one(&n), respond).0, Ok(n));
    };
    answer(1).await;
    let stored: Vec<String> = world.call(&["ZRANGE", &claims, "0", "-1"]).await;
    let owners: Vec<String> = world.call(&["ZRANGE", &world.key("sums", "responders"), "0", "-1"]).await;
    let [request, owned] = &stored[..] else { panic!("{stored:?}") };
    assert!(owners.iter().any(|owner| *owned == format!("{request} {owner}")), "{stored:?}");

    // The call and its batch each took a number.
    let call: u64 = request.strip_prefix(&format!("{}.", toolkit.origin())).unwrap().parse().unwrap();
    let next = format!("{}.{}", toolkit.origin(), call + 2);
    world.call::<()>(&["ZADD", &claims, "9e15", &next, "9e15", &format!("{next} 1a2b")]).await;
    let mut taken = Box::pin(ask.one(&2));
    tokio::select! {
        outcome = &mut taken => panic!("{outcome:?}"),
        () = until_appended(&world, 2) => answer(3).await,
    }
}

async fn a_key_that_a_call_creates_expires(world: World) {
    let toolkit = world.process().await;
    let ask = sums(&toolkit).await;
    let (mut responder, _rival) = (ask.responder().await.unwrap(), ask.responder().await.unwrap());
    let expires = async |name, suffix| world.call::<i64>(&["PTTL", &world.key(name, suffix)]).await > 0;
    let request = tokio::select! {
        outcome = ask.one(&1) => panic!("{outcome:?}"),
        request = soon(responder.recv()) => request.unwrap(),
    };
    assert_eq!((expires("sums", "log").await, expires("sums", "claims").await), (true, true));

    // Nobody reads this inbox any more, so only the reply can make it expire.
    let inbox = format!("/{}", toolkit.origin());
    drop(ask);
    request.respond(&1).await.unwrap();
    assert_eq!((expires(&inbox, "meta").await, expires(&inbox, "log").await), (true, true));
}

async fn a_slow_handler_holds_up_no_other_and_a_panic_fails_one_call(world: World) {
    let (ask, go_on) = (sums(&world.process().await).await, Arc::new(Notify::new()));
    let gate = go_on.clone();
    let handler = move |n| {
        let gate = gate.clone();
        async move {
            match n {
                0 => gate.notified().await,
                1 => panic!("on purpose"),
                _ => {}
            }
            Ok::<_, Infallible>(n)
        }
    };
    let _service = ask.serve(handler).await.unwrap();
    let (slow, ()) = tokio::join!(ask.one(&0), async {
        until_appended(&world, 1).await;
        assert!(matches!(ask.one(&1).await, Err(RequestError::Remote(_))));
        assert_eq!(ask.one(&2).await, Ok(2));
        go_on.notify_one();
    });
    assert_eq!(slow, Ok(0));
}

async fn a_request_that_expired_while_it_waited_is_not_started(world: World) {
    let ask = sums(&world.process().await).await;
    let mut responder = ask.responder().await.unwrap();
    assert_eq!(ask.timeout(BRIEF).one(&1).await, Err(RequestError::Timeout(BRIEF)));
    let (answer, _) = tokio::join!(ask.one(&2), async {
        let request = soon(responder.recv()).await.unwrap();
        assert_eq!(*request, 2);
        request.respond(&20).await
    });
    assert_eq!(answer, Ok(20));
}

async fn a_service_that_stops_answers_what_was_sent_to_it(world: World) {
    let (ask, go_on) = (sums(&world.process().await).await, tokio::sync::watch::Sender::new(false));
    let gate = go_on.subscribe();
    let handler = move |n| {
        let mut gate = gate.clone();
        async move { gate.wait_for(|&open| open).await.map(|_| n) }
    };
    let service = ask.concurrency(1).serve(handler).await.unwrap();
    let second = async {
        until_appended(&world, 1).await;
        ask.one(&2).await
    };
    let open_once_withdrawn = async {
        let responders = world.key("sums", "responders");
        until_appended(&world, 2).await;
        eventually("the withdrawal", async || world.call::<u32>(&["ZCARD", &responders]).await == 0).await;
        go_on.send_replace(true);
    };
    let stop = async {
        until_appended(&world, 2).await;
        soon(service.stop()).await;
    };
    let (first, second, (), ()) = tokio::join!(ask.one(&1), second, stop, open_once_withdrawn);
    assert_eq!((first, second), (Ok(1), Ok(2)));
    assert!(matches!(ask.one(&3).await, Err(RequestError::NoResponders(_))));
}

#[tokio::test]
async fn a_request_that_expired_on_its_way_to_redis_is_not_started() {
    let world = World::standalone().await;
    let (caller, proxy) = world.process_behind_proxy().await;
    let (ask, other) = (sums(&caller).await, sums(&world.process().await).await);
    let mut responder = other.responder().await.unwrap();
    let second = Duration::from_secs(1);

    let held = proxy.hold_request(" one ");
    assert_eq!(ask.timeout(second).one(&1).await, Err(RequestError::Timeout(second)));
    held.release().await;
    until_appended(&world, 1).await;
    let (answer, _) = tokio::join!(other.one(&2), async {
        let request = soon(responder.recv()).await.unwrap();
        assert_eq!(*request, 2);
        request.respond(&20).await
    });
    assert_eq!(answer, Ok(20));
}

#[tokio::test]
async fn a_request_is_not_claimed_once_redis_has_lost_its_log() {
    let world = World::standalone().await;
    let (caller, (worker, proxy)) = (world.process().await, world.process_behind_proxy().await);
    let (ask, serve) = (sums(&caller).await, sums(&worker).await);
    let (mut responder, rival) = (serve.responder().await.unwrap(), serve.responder().await.unwrap());
    let _call = tokio::spawn(async move { ask.one(&1).await });
    until_appended(&world, 1).await;
    // A registration would create the log again.
    responder.close();
    drop(rival);
    let responders = world.key("sums", "responders");
    eventually("the withdrawals", async || world.call::<u32>(&["ZCARD", &responders]).await == 0).await;

    let claim = proxy.hold_request(format!("{}.", caller.origin()));
    let (request, ()) = tokio::join!(soon(responder.recv()), async {
        claim.caught().await;
        world.call::<()>(&["FLUSHALL"]).await;
        claim.release().await;
    });
    assert!(request.is_none(), "{request:?}");
}

#[tokio::test]
async fn either_side_is_cut_in_mid_call() {
    let world = World::standalone().await;
    let ((caller, near), (worker, far)) =
        (world.process_behind_proxy().await, world.process_behind_proxy().await);
    let (ask, serve) = (sums(&caller).await, sums(&worker).await);
    let (mut responder, _rival) = (serve.responder().await.unwrap(), serve.responder().await.unwrap());

    // The request is sent while the responder is away, and each script's reply is lost once.
    far.refuse().await;
    let lost = [near.drop_reply_to(" one "), far.drop_reply_to(":claims"), far.drop_reply_to("4242")];
    let respond = async {
        until_appended(&world, 1).await;
        far.heal().await.unwrap();
        let request = soon(responder.recv()).await.unwrap();
        // The reply is sent while the caller is away.
        near.refuse().await;
        request.respond(&4242).await.unwrap();
        near.heal().await.unwrap();
    };
    assert_eq!(tokio::join!(ask.one(&1), respond).0, Ok(4242));
    join_all(lost.iter().map(|reply| reply.dropped())).await;

    let (answer, _) = tokio::join!(ask.first(&2), async {
        let request = soon(responder.recv()).await.unwrap();
        assert_eq!(*request, 2, "the first request came again");
        request.respond(&2).await
    });
    assert_eq!(answer, Ok(2));
}

#[tokio::test]
async fn a_responder_that_is_cut_off_for_good_stops_counting() {
    let world = World::standalone().await;
    let (worker, proxy) = world.process_behind_proxy().await;
    let (ask, _service) = (sums(&world.process().await).await.timeout(BRIEF), adding(&worker, 1).await);
    proxy.refuse().await;
    eventually("its lease to end", async || matches!(ask.one(&1).await, Err(RequestError::NoResponders(_))))
        .await;
    proxy.heal().await.unwrap();
    eventually("its return", async || ask.one(&1).await == Ok(2)).await;
}

#[tokio::test]
async fn ten_thousand_cancelled_calls_leak_nothing() {
    let world = World::standalone().await;
    let toolkit = world.process().await;
    let (ask, service) = (sums(&toolkit).await, adding(&toolkit, 1).await);
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    assert_eq!(ask.one(&0).await, Ok(1));
    let before = tasks();

    for n in 0..10_000 {
        let mut call = Box::pin(ask.one(&n));
        assert!(poll!(&mut call).is_pending());
        assert_eq!(ask.in_flight(), 1);
        drop(call);
        if n % 25 == 0 {
            tokio::task::yield_now().await;
        }
    }
    assert_eq!(ask.in_flight(), 0);
    assert_eq!(ask.one(&41).await, Ok(42));
    eventually("their tasks to end", async || tasks() <= before).await;
    let inbox = world.key(&format!("/{}", toolkit.origin()), "log");
    eventually("their replies to be trimmed", async || world.call::<u32>(&["XLEN", &inbox]).await <= 1).await;

    service.stop().await;
    for key in world.keys().await {
        assert!(world.call::<i64>(&["PTTL", &key]).await > 0, "{key} would stay for ever");
    }
}
