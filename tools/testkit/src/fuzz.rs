//! Feeds a decoder damaged copies of valid input. One seed replays a run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::limits::FUZZ_ROUNDS;

/// What tends to sit on an edge, in text and in binary.
const EDGES: [&[u8]; 18] = [
    b"0",
    b"-1",
    b"65536",
    b"4294967295",
    b"9223372036854775807",
    b"18446744073709551615",
    b"1e999",
    b"null",
    b"true",
    b"\"\"",
    b"[]",
    b"%00",
    b"\r\n",
    "\u{feff}é".as_bytes(),
    b"\0",
    b"\xfb\xff\xff",
    b"\xfc\xff\xff\xff\xff",
    b"\xfd\xff\xff\xff\xff\xff\xff\xff\xff",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn mutate(random: &mut fastrand::Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    let at = random.usize(..=bytes.len());
    let end = bytes.len().min(at + random.usize(..8));
    let edge = EDGES[random.usize(..EDGES.len())].iter().copied();
    match random.u8(..9) {
        0 | 1 if at < bytes.len() => bytes[at] ^= 1 << random.u8(..8),
        2 => bytes.insert(at, random.u8(..)),
        3 => drop(bytes.drain(at..end)),
        4 => bytes.truncate(at),
        5 => drop(bytes.splice(at..end, edge)),
        6 => {
            let piece = &other[random.usize(..=other.len())..];
            bytes.splice(at..at, piece.iter().take(random.usize(..32)).copied());
        }
        // Replacing a whole number leaves text well-formed, and so gets past its parser.
        _ => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let small = random.u8(..20).to_string().into_bytes();
            let number = if random.bool() { small } else { EDGES[random.usize(..6)].to_vec() };
            bytes.splice(start..start + digits, number);
        }
    }
}

/// Calls `check` with each sample, and then with `RSC_FUZZ_ROUNDS` mutations that follow from `RSC_FUZZ_SEED`.
///
/// # Panics
///
/// With the input, if `check` does.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    let seed = setting("RSC_FUZZ_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut run = |bytes: &[u8]| {
        let passed = catch_unwind(AssertUnwindSafe(|| check(bytes))).is_ok();
        assert!(passed, "RSC_FUZZ_SEED={seed} fails at b\"{}\"", bytes.escape_ascii());
    };
    samples.iter().for_each(|sample| run(sample.as_ref()));
    for _ in 0..setting("RSC_FUZZ_ROUNDS", FUZZ_ROUNDS) {
        let [sample, other] = [(); 2].map(|()| samples[random.usize(..samples.len())].as_ref());
        let mut bytes = sample.to_vec();
        for _ in 0..=random.u8(..4) / 2 * random.u8(..4) {
            mutate(&mut random, &mut bytes, other);
        }
        run(&bytes);
    }
}
