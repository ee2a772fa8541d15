//! Every fault and workload that a seed can turn on.
//!
//! To add one, list it here. If it is an event, give it a function in `faults::injector`. Otherwise it is a mode, which
//! other code asks about with `World::injects`. Count its effect in `coverage.rs`.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Severity {
    /// It happens in a healthy deployment, and must cost no member its grant.
    Graceful,
    Disruptive,
}

macro_rules! features {
    ($($name:ident: $severity:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub(crate) enum Feature { $($name),* }

        impl Feature {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn severity(self) -> Severity {
                match self { $(Self::$name => Severity::$severity),* }
            }
        }
    };
}

features! {
    Drop: Disruptive,
    Repeat: Disruptive,
    Delay: Disruptive,
    Partition: Disruptive,
    ProxyRestart: Disruptive,
    Election: Graceful,
    DeposedLeader: Disruptive,
    Outage: Graceful,
    Churn: Graceful,
    Crash: Disruptive,
    Freeze: Disruptive,
    DuplicateMember: Disruptive,
    FailingHandlers: Graceful,
    DeadLetters: Graceful,
    Skip: Disruptive,
    SlowHandlers: Disruptive,
    KeyOrder: Graceful,
    ChangeOrder: Graceful,
    Backlog: Graceful,
    FailingKeys: Graceful,
    DelayedKeys: Graceful,
    HungKeys: Disruptive,
    SmallHold: Graceful,
    ManageHeld: Disruptive,
    Redrive: Graceful,
    OldMembers: Graceful,
    V1Members: Disruptive,
    V1Producer: Graceful,
    Stage: Graceful,
    NamedProducer: Graceful,
    ReshardResults: Graceful,
    Packed: Graceful,
    ChangeFormat: Graceful,
    Reshard: Graceful,
    ReshardStorm: Graceful,
    Autoscale: Graceful,
    Seek: Graceful,
    LateGroup: Graceful,
    Recreate: Graceful,
    Pause: Graceful,
    Evict: Disruptive,
    Trim: Graceful,
    PushBack: Disruptive,
    DropOldest: Disruptive,
    ShardOutage: Disruptive,
    BrokenSeal: Disruptive,
    ClockJump: Disruptive,
    RedisRollback: Disruptive,
    RedisFlush: Disruptive,
    Blackout: Disruptive,
}
