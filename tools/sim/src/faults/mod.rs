//! Injects the features that are events, such as a crash or a reshard.

mod clients;
mod held;
mod leaders;
mod operator;
mod redis;

pub(crate) use held::end_long_delays;
pub(crate) use operator::reshard;

use crate::feature::Feature;
use crate::world::World;

/// The function that injects a feature once. A mode has none.
fn injector(feature: Feature) -> Option<fn(&mut World)> {
    Some(match feature {
        Feature::Partition => clients::partition,
        Feature::ProxyRestart => clients::restart_proxy,
        Feature::Election => leaders::elect,
        Feature::DeposedLeader => leaders::depose_unnoticed,
        Feature::Outage => leaders::outage,
        Feature::Churn => clients::join_or_leave,
        Feature::Crash => clients::crash,
        Feature::Freeze => clients::freeze,
        Feature::DuplicateMember => clients::duplicate_member,
        Feature::Backlog => clients::build_backlog,
        Feature::Skip => operator::skip,
        Feature::ChangeOrder => operator::change_order,
        Feature::ManageHeld => held::manage,
        Feature::Redrive => held::redrive,
        Feature::ChangeFormat => operator::change_format,
        Feature::Reshard => operator::reshard,
        Feature::ReshardStorm => operator::reshard_twice,
        Feature::ReshardResults => operator::reshard_results,
        Feature::Seek => operator::seek,
        Feature::LateGroup => operator::add_group,
        Feature::Recreate => operator::delete,
        Feature::Pause => operator::pause,
        Feature::Evict => operator::evict,
        Feature::ShardOutage => redis::take_down,
        Feature::BrokenSeal => redis::break_seal,
        Feature::ClockJump => redis::jump_clock,
        Feature::RedisRollback => redis::roll_back,
        Feature::RedisFlush => redis::flush,
        Feature::Blackout => redis::black_out,
        _ => return None,
    })
}

/// Injects one of the plan's features after each random pause, until the fault phase ends.
pub(crate) fn inject_periodically(world: &mut World) {
    let gap = world.span(1..world.plan.fault_gap_ms);
    world.after(gap, |world| {
        if !world.faults_on {
            return;
        }
        let is_paused = world.now < world.faults_paused_until || world.plan.quiet_period.contains(&world.now);
        let injectors: Vec<_> =
            world.plan.features.iter().filter_map(|&it| Some((it, injector(it)?))).collect();
        if let Some((feature, inject)) = world.rng.choice(injectors).filter(|_| !is_paused) {
            trace!(world, "== {feature:?}");
            inject(world);
        }
        inject_periodically(world);
    });
}
