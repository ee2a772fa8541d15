//! Balance by load, on a recorded load and on a few hard ones. The campaign has many more.

use rsc_sim::run_balance;

fn check(seeds: u64, keys: Option<&[String]>) {
    let (mut excess, mut moves, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 0..seeds {
        let run = run_balance(seed, keys);
        failures.extend(run.violation.map(|violation| format!("seed {seed} {violation}\n{}", run.trace)));
        moves.extend(run.moves);
        excess.extend(run.excess);
    }
    excess.sort_by(f64::total_cmp);
    let percent = [excess[excess.len() / 2], excess[excess.len() - 1]].map(|it| 100.0 * it);
    println!("above the best possible in {} checks, the median and the most: {percent:.1?} %", excess.len());
    moves.sort_unstable();
    println!("moves, the median and the most: {:?}", [moves[moves.len() / 2], moves[moves.len() - 1]]);
    assert!(failures.is_empty(), "{}{} of {seeds} seeds failed", failures.concat(), failures.len());
}

/// `RSC_FLIGHTS` names a file of JSON lines, each with an `origin`. Without it, the keys are generated.
#[test]
fn flights_are_balanced_and_then_left_alone() {
    let seeds = std::env::var("RSC_BALANCE_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let origin = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["origin"].as_str().unwrap().into()
    };
    let flights = std::env::var("RSC_FLIGHTS").ok().map(|path| std::fs::read_to_string(path).unwrap());
    check(seeds, flights.map(|text| Vec::from_iter(text.lines().map(origin))).as_deref());
}

/// In the first three, handlers take turns at a crowded member. In the others a gain is near the tolerance.
#[test]
fn the_hardest_loads_that_are_known_settle() {
    for seed in [2250, 4825, 16_025, 193_050, 732_250] {
        let run = run_balance(seed, None);
        assert_eq!(run.violation, None, "seed {seed}\n{}", run.trace);
    }
}
