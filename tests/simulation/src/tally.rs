//! What runs did, and how often they needed an excuse.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::excuse::Granted;
use crate::model::Verdict;

/// Chance alone puts a few seeds with a rare excuse into a short range.
const SEEDS_BY_CHANCE: u64 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub seeds: u64,
    pub invocations: u64,
    pub requests: u64,
    /// Each was followed by a check.
    pub writes: u64,
    pub faults: u64,
    /// Writes to a mirror that had been a table, and was none at that moment.
    pub offline_writes: u64,
    /// Each was compared with the source of its time.
    pub restored_points: u64,
    /// How many seeds needed each excuse.
    pub excused: BTreeMap<Granted, u64>,
}

impl Tally {
    /// No excuse was needed by more than its share of the seeds.
    pub fn check_excuses(&self) -> Verdict {
        for (excuse, &needed) in &self.excused {
            let most = self.seeds * excuse.most_in_ten_thousand / 10_000 + SEEDS_BY_CHANCE;
            if needed > most {
                let (name, seeds) = (&excuse.name, self.seeds);
                return Err(format!(
                    "{needed} of {seeds} seeds needed the excuse {name}, and only {most} may"
                ));
            }
        }
        Ok(())
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.invocations += other.invocations;
        self.requests += other.requests;
        self.writes += other.writes;
        self.faults += other.faults;
        self.offline_writes += other.offline_writes;
        self.restored_points += other.restored_points;
        for (excuse, seeds) in other.excused {
            *self.excused.entry(excuse).or_default() += seeds;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} seeds, {} invocations, {} requests, {} checked writes ({} offline), {} restored points, {} faults",
            self.seeds,
            self.invocations,
            self.requests,
            self.writes,
            self.offline_writes,
            self.restored_points,
            self.faults
        )?;
        let mut excused = self.excused.iter();
        excused.try_for_each(|(excuse, seeds)| write!(f, ", {seeds} excused by {}", excuse.name))
    }
}
