//! The limits that `docs/paimon.md` states, where no mirror could do better.

use crate::Excuse;

#[derive(Clone, Copy, Debug)]
pub enum PaimonExcuse {
    /// `rm -r` took the newest snapshots first and left an older one whole, as a rollback does.
    WipeLookedLikeRollback,
    /// It took old snapshots or tags first and left the newest whole, as an expiry does.
    WipeLookedLikeExpiry,
    /// Snapshots must make way for another schema under their schema's id.
    SchemaReplaced,
    /// Events put off an expiry of less than an eighth of the roots, and no sweep has run since.
    ExpiryPutOff,
}

impl Excuse for PaimonExcuse {
    fn most_in_ten_thousand(self) -> u64 {
        match self {
            Self::WipeLookedLikeRollback => 100,
            Self::WipeLookedLikeExpiry => 100,
            Self::SchemaReplaced => 100,
            Self::ExpiryPutOff => 100,
        }
    }
}
