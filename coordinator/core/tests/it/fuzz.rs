//! Whatever JSON a member sends, the state machine neither panics nor breaks an invariant.

use rsc_core::PendingHeartbeat;
use rsc_protocol::http::Heartbeat;

use crate::world::{Member, World, billing, orders};

#[test]
fn fuzz_heartbeats_keep_every_invariant() {
    let start = || {
        let mut world = World::new(4);
        let mut members =
            [Member::v1("a"), Member::guarded("b"), Member::static_member("c", "i")].map(|it| world.join(it));
        world.converge(&mut members.each_mut());
        (world, members)
    };
    let (mut world, members) = start();
    let mut samples =
        Vec::from_iter(members.iter().map(|it| serde_json::to_string(&it.heartbeat()).unwrap()));
    samples.push(
        r#"{"protocolVersion":2,"requestId":"r","memberId":"b","memberEpoch":0,"metadataVersion":3,"instanceId":"b",
        "guarded":true,"holdMs":10,"runtimeConsumerCapacity":{"runtimeMaxConcurrency":4,"availableConcurrency":2},
        "ownedShards":[{"shardIndex":1,"grantEpoch":2,"finished":1}]}"#
            .into(),
    );
    let mut taken = 0;
    rsc_testkit::fuzz(&samples, |bytes| {
        let Ok(body) = serde_json::from_slice::<Heartbeat>(bytes) else { return };
        let Ok(member) = body.member_id.parse() else { return };
        // The world checks the invariants after each change.
        world.drive(&mut PendingHeartbeat::new(orders(), billing(), member, &body));
        world.pass(0.1);
        taken += 1;
        // Back to the epochs of the samples, which by now would only be fenced.
        if taken % 20 == 0 {
            world = start().0;
        }
    });
    assert!(taken > 100, "only {taken} inputs got past the parser");
}
