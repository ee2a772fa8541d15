//! When a write to Redis counts as safe from a switchover.
//!
//! `WAIT` counts replicas without naming them. In a planned failover the old primary stays up, and a replica that was
//! not promoted goes on confirming writes that are about to be discarded. So a write that some known replica has not
//! confirmed succeeds only if witnesses, asked after the write, know of no failover.

use std::fmt;
use std::str::FromStr;

/// The replicas that must have a write before it succeeds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MinReplicas {
    /// The least number.
    pub count: u32,
    /// Whether that rises to 1 on a primary that has, or has had, a replica.
    pub auto: bool,
}

impl MinReplicas {
    /// Follows Redis.
    pub const AUTO: Self = Self { count: 0, auto: true };

    /// A fixed number. With 0, writes do not wait.
    pub const fn fixed(count: u32) -> Self {
        Self { count, auto: false }
    }

    /// Whether writes wait for replicas at all.
    pub const fn waits(self) -> bool {
        self.auto || self.count > 0
    }

    /// The confirmations without which a write fails.
    pub fn required(self, has_had_replica: bool) -> u32 {
        self.count.max(u32::from(self.auto && has_had_replica))
    }
}

impl From<u32> for MinReplicas {
    fn from(count: u32) -> Self {
        Self::fixed(count)
    }
}

impl FromStr for MinReplicas {
    type Err = InvalidMinReplicas;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::AUTO);
        }
        text.parse().map(Self::fixed).map_err(|_| InvalidMinReplicas)
    }
}

/// A text that is no [`MinReplicas`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it must be `auto` or a number of replicas")]
pub struct InvalidMinReplicas;

impl fmt::Display for MinReplicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.auto { f.write_str("auto") } else { self.count.fmt(f) }
    }
}

/// What one Sentinel said after a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SentinelReport {
    /// The number of the last failover that it knows of.
    pub epoch: u64,
    /// Whether it names the server that took the write as the primary.
    pub names_this_primary: bool,
    /// Whether it runs a failover and has not yet seen the promotion. No other Sentinel knows of that.
    pub is_promoting: bool,
}

/// What those who answered said after a write.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Witnesses {
    /// `None` in a deployment without Sentinels.
    pub sentinels: Option<Vec<SentinelReport>>,
    /// Whether a replica, or the primary itself, said that another server has been promoted.
    pub another_is_promoted: bool,
}

/// The confirmations of one write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Confirmations {
    /// Replicas that have the write.
    pub confirmed: u32,
    /// Replicas that could be promoted, connected or not.
    pub known: u32,
}

/// Why a write that the primary took cannot be acknowledged yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unconfirmed {
    /// Fewer replicas have it than the caller requires.
    #[error("{confirmed} replica(s) confirmed it in time, and minReplicas requires {required}")]
    TooFew {
        /// Replicas that have it.
        confirmed: u32,
        /// Replicas that must have it.
        required: u32,
    },
    /// The primary has been replaced, or is about to be.
    #[error("a failover may be replacing this primary")]
    Failover,
    /// Nobody could tell whether there is a failover.
    #[error("a replica did not confirm it, and no Sentinel answered to rule out a failover")]
    NoSentinel,
}

impl Confirmations {
    /// Whether [`Self::judge`] needs witnesses.
    pub fn is_partial(self) -> bool {
        self.confirmed < self.known
    }

    /// Whether the write may be acknowledged. `witnesses` must have been asked after the write.
    pub fn judge(self, required: u32, witnesses: &Witnesses) -> Result<(), Unconfirmed> {
        if self.is_partial() && witnesses.know_of_a_failover() {
            Err(Unconfirmed::Failover)
        } else if self.confirmed < required {
            Err(Unconfirmed::TooFew { confirmed: self.confirmed, required })
        } else if self.is_partial() && witnesses.sentinels.as_ref().is_some_and(Vec::is_empty) {
            Err(Unconfirmed::NoSentinel)
        } else {
            Ok(())
        }
    }
}

impl Witnesses {
    fn know_of_a_failover(&self) -> bool {
        let reports = self.sentinels.as_deref().unwrap_or_default();
        // A Sentinel that has missed the last failover still names the primary before it.
        let latest = reports.iter().max_by_key(|report| (report.epoch, report.names_this_primary));
        self.another_is_promoted
            || latest.is_some_and(|report| !report.names_this_primary)
            || reports.iter().any(|report| report.is_promoting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_OF_TWO: Confirmations = Confirmations { confirmed: 1, known: 2 };
    const CALM: SentinelReport = SentinelReport { epoch: 3, names_this_primary: true, is_promoting: false };

    fn sentinels(reports: &[SentinelReport]) -> Witnesses {
        Witnesses { sentinels: Some(reports.to_vec()), another_is_promoted: false }
    }

    #[test]
    fn a_write_that_every_replica_has_needs_no_witness() {
        assert_eq!(Confirmations { confirmed: 2, known: 2 }.judge(1, &sentinels(&[])), Ok(()));
    }

    #[test]
    fn one_sentinel_that_knows_of_a_failover_outweighs_the_others() {
        assert_eq!(ONE_OF_TWO.judge(1, &sentinels(&[CALM, CALM])), Ok(()));
        let promoting = SentinelReport { is_promoting: true, ..CALM };
        let switched = SentinelReport { epoch: 4, names_this_primary: false, ..CALM };
        for report in [promoting, switched] {
            assert_eq!(ONE_OF_TWO.judge(1, &sentinels(&[CALM, report, CALM])), Err(Unconfirmed::Failover));
        }
    }

    #[test]
    fn a_sentinel_that_missed_the_last_failover_stops_nothing() {
        let behind = SentinelReport { epoch: 2, names_this_primary: false, ..CALM };
        assert_eq!(ONE_OF_TWO.judge(1, &sentinels(&[behind, CALM])), Ok(()));
    }

    #[test]
    fn a_promoted_replica_outweighs_the_sentinels() {
        let witnesses = Witnesses { another_is_promoted: true, ..sentinels(&[CALM]) };
        assert_eq!(ONE_OF_TWO.judge(1, &witnesses), Err(Unconfirmed::Failover));
    }

    #[test]
    fn silence_of_all_sentinels_proves_nothing() {
        assert_eq!(ONE_OF_TWO.judge(1, &sentinels(&[])), Err(Unconfirmed::NoSentinel));
        assert_eq!(ONE_OF_TWO.judge(1, &Witnesses::default()), Ok(()));
    }

    #[test]
    fn auto_requires_a_replica_once_there_has_been_one() {
        let none = Confirmations { confirmed: 0, known: 0 };
        let judge = |had| none.judge(MinReplicas::AUTO.required(had), &Witnesses::default());
        assert_eq!(judge(false), Ok(()));
        assert_eq!(judge(true), Err(Unconfirmed::TooFew { confirmed: 0, required: 1 }));
        assert_eq!(MinReplicas::fixed(0).required(true), 0);
    }
}
