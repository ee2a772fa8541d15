//! Every fault and workload that a seed can turn on.
//!
//! To add one, give it a line in the table. With a function, the storm calls that now and then. Without one it
//! is a mode, which other code asks for with [`World::strikes`]. Count what it achieves in `coverage.rs`.

mod clients;
mod leaders;
mod letters;
mod operator;
mod redis;

use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Temper {
    /// It happens in a healthy deployment, and must cost no member its grant.
    Gentle,
    Harsh,
}

macro_rules! features {
    ($($name:ident: $temper:ident $(=> $strike:path)?,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub(crate) enum Feature { $($name),* }

        impl Feature {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn temper(self) -> Temper {
                match self { $(Self::$name => Temper::$temper),* }
            }

            fn strike(self) -> Option<fn(&mut World)> {
                match self { $($(Self::$name => Some($strike),)?)* _ => None }
            }
        }
    };
}

features! {
    Drop: Harsh,
    Repeat: Harsh,
    Delay: Harsh,
    Partition: Harsh => clients::cut_off,
    ProxyRestart: Harsh => clients::restart_proxy,

    Election: Gentle => leaders::elect,
    DeposedLeader: Harsh => leaders::depose_unnoticed,
    Outage: Gentle => leaders::outage,

    Churn: Gentle => clients::join_or_leave,
    Crash: Harsh => clients::crash,
    Freeze: Harsh => clients::freeze,
    Twin: Harsh => clients::twin,
    FailingHandlers: Gentle,
    DeadLetters: Gentle,
    Skip: Harsh => letters::skip,
    SlowHandlers: Harsh,
    V1Members: Harsh,
    V1Producer: Gentle,

    Reshard: Gentle => operator::reshard,
    ReshardStorm: Gentle => operator::reshard_twice,
    Seek: Gentle => operator::seek,
    LateGroup: Gentle => operator::add_group,
    Recreate: Gentle => operator::delete,
    Pause: Gentle => operator::pause,
    Evict: Harsh => operator::evict,
    Trim: Gentle,
    PushBack: Harsh,
    DropOldest: Harsh,

    ShardOutage: Harsh => redis::take_down,
    BrokenSeal: Harsh => redis::break_seal,
    ClockJump: Harsh => redis::jump_clock,
    RedisRollback: Harsh => redis::roll_back,
    RedisFlush: Harsh => redis::flush,
    Blackout: Harsh => redis::black_out,
}

/// Lets the plan's features strike, one at a time, until the storm ends.
pub(crate) fn rage(world: &mut World) {
    let gap = world.span(1..world.plan.strike_gap_ms);
    world.after(gap, |world| {
        if !world.storm {
            return;
        }
        let rests = world.now < world.truce_until || world.plan.lull.contains(&world.now);
        let strikes: Vec<_> = world.plan.features.iter().filter_map(|&it| Some((it, it.strike()?))).collect();
        if let Some((feature, strike)) = world.rng.choice(strikes).filter(|_| !rests) {
            trace!(world, "== {feature:?}");
            strike(world);
        }
        rage(world);
    });
}
