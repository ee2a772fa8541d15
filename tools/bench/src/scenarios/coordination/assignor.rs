//! What one join costs the assignor alone, in a very large group and in one of a tenth the size.

use std::time::Instant;

use anyhow::{Result, ensure};
use rsc::{MemberId, ShardIndex};
use rsc_core::Assignor;

use crate::bench::Bench;
use crate::report::{Measure, Report, median};

const SHARDS_EACH: usize = 10;
const JOINS: usize = 200;

pub(crate) async fn run(bench: &Bench) -> Result<Report> {
    let members = bench.size(200, 10_000);
    let (mut large, mut small) = (group(members)?, group(members / 10)?);
    let rounds = bench.interleave(7, async || join(&mut large), async || join(&mut small)).await?;
    let what = format!("The assignor: a join among {members} members and {} shards", members * SHARDS_EACH);
    Ok(Report::new(Measure::cost(what, "µs", "a tenth of both").target(0.1).of(rounds)?))
}

fn member(number: usize) -> Result<MemberId> {
    Ok(format!("member-{number:08}").parse()?)
}

fn group(members: usize) -> Result<Assignor> {
    let mut assignor = Assignor::default();
    for number in 0..members {
        assignor.join(&member(number)?);
    }
    assignor.set_shards(&(0..(members * SHARDS_EACH) as u32).map(ShardIndex).collect());
    Ok(assignor)
}

/// The median time of a join, in microseconds. The member leaves again after each.
fn join(assignor: &mut Assignor) -> Result<f64> {
    let (newcomer, mut times) = (member(usize::MAX)?, Vec::new());
    for _ in 0..JOINS {
        let start = Instant::now();
        let moves = assignor.join(&newcomer);
        times.push(start.elapsed().as_secs_f64() * 1e6);
        ensure!(moves.len() == SHARDS_EACH - 1, "a join moved {} shards", moves.len());
        assignor.leave([&newcomer]);
    }
    Ok(median(times))
}
