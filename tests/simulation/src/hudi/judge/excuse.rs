//! Where the judge accepts less than a promise. `docs/guarantees.md` states each as a limit.

#[derive(Clone, Copy, Debug)]
pub enum Excuse {
    /// Hudi 0.x had deleted an instant, and its archive was not there yet.
    ArchiveNotYetClosed,
    /// A downgrade reset the modification times by which V1 orders completions.
    ReorderedByDowngrade,
    /// The source had other properties and none of the mirror's commits, as a new table has.
    LookedRecreated,
    /// A savepoint was lost, which looks as if its owner had deleted it.
    LostSavepoint,
    /// A rollback within a restore's range left, which looks as if the restore had erased it.
    RollbackWithinRestore,
    /// The source lost the history of an instant before the mirror had copied it.
    HistoryLostUnseen,
    /// The source lost part of a file group before the replica had caught up with it.
    DataLostUnseen,
    /// The source lost a file that no snapshot of the replica has read or will read.
    LostFileUnread,
    /// An archival or a downgrade erased the order of two writes before the mirror showed it.
    CompletionOrderUnknown,
    /// The source lost part of the table that the point is of.
    RestoredPastALoss,

    // Why a replica was briefly no table.
    OfflineForRestore,
    OfflineForTableVersion,
    /// An instant was archived before the replica had shown it.
    OfflineForGap,
    /// No commit of the replica is left in a V1 timeline to prove that none was missed.
    OfflineForPossibleGap,
    /// A file was removed before the replica had shown the instant that wrote it.
    OfflineForRemovedFile,
    /// The replica had no commit to lose, and may have held an earlier table's properties.
    OfflineWhileEmpty,
    /// An invocation ended after a switch, and before it could record that.
    OfflineForRepeatedSwitch,
}

impl crate::Excuse for Excuse {
    fn most_in_ten_thousand(self) -> u64 {
        match self {
            Self::RollbackWithinRestore => 5,
            Self::LookedRecreated | Self::LostSavepoint => 10,
            Self::HistoryLostUnseen | Self::LostFileUnread => 10,
            Self::ReorderedByDowngrade => 20,
            Self::CompletionOrderUnknown | Self::RestoredPastALoss => 90,
            Self::OfflineForRepeatedSwitch => 80,
            Self::OfflineForPossibleGap => 120,
            Self::ArchiveNotYetClosed => 150,
            Self::DataLostUnseen => 250,
            Self::OfflineForRestore => 300,
            Self::OfflineForRemovedFile => 400,
            Self::OfflineForTableVersion => 450,
            Self::OfflineWhileEmpty => 650,
            Self::OfflineForGap => 1000,
        }
    }
}
