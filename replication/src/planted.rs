//! Deliberate bugs that prove the simulator's checkers can fail.
//!
//! The switch exists only with the `planted-bugs` feature, which only the simulator's tests and
//! examples enable. In the shipped binary [`is_on`] is the constant `false`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A new follower cuts its log at its high watermark instead of asking the leader.
    TruncateToHighWatermark,
    /// A follower keeps whatever it has, even where the leader's epochs disagree.
    SkipEpochReconciliation,
    /// The high watermark moves although the ISR is under the minimum.
    HighWatermarkUnderMinIsr,
    /// A leader drops a lagging follower without waiting for the controller.
    ShrinkIsrAlone,
    /// A replica reports bytes as stored before its sync has finished.
    ReportUnsynced,
    /// A leader forgets what producers have sent, so a retry is stored twice.
    ForgetSequences,
    /// A replica stays electable after a crash that may have cost it records.
    KeepElrAfterCrash,
    /// The controller admits a replica to the ISR under an old broker epoch.
    AdmitStaleBrokerEpoch,
    /// The controller elects a replica that is in neither the ISR nor the ELR.
    ElectAnyReplica,
    /// The controller ends a move before the new replicas are in sync.
    FinishMoveEarly,
    /// The controller takes an empty or an older data directory for the one that a broker last had.
    TrustAnyDirectory,
    /// A member of the ELR leads after an unclean stop without its log being checked.
    TrustAfterUncleanStop,
    /// A request is answered while earlier Produce requests on its connection still wait.
    ReplyAheadOfProduce,
    /// A Fetch reply is as large as the client asks.
    IgnoreFetchReplyLimit,
    /// A connection keeps its loop for as long as it has requests.
    IgnoreTimeSlice,
    /// A coordinator that loads a partition skips its offsets.
    ForgetCommittedOffsets,
    /// A coordinator takes a commit from any member and generation.
    AcceptStaleCommit,
    /// Under `commit.rule=min-isr`, the controller elects any member of the ISR.
    ElectWithoutComparing,
    /// A new leader commits an earlier epoch's records as soon as enough replicas hold them.
    CommitEarlierEpochsByQuorum,
    /// A follower goes on acknowledging its old leader after it has reported its log.
    ReportWhileFollowing,
    /// The controller takes the rest of the ISR for complete when it fences a member.
    ForgetFencedWitness,
    /// The preferred replica is elected without first catching up.
    HandOverAtOnce,
    /// A change back to Kafka's rule counts before the ISR has caught up.
    ChangeRuleAtOnce,
    /// `commit.rule=min-isr` is allowed with a minimum of 1.
    CommitAloneAtMinIsr1,
    /// A new coordinator aborts a transaction whose commit was decided.
    AbortPreparedCommit,
    /// A Fetch reply at `read_committed` lists no aborted transactions.
    OmitAbortedList,
    /// A transaction's offsets count even if it aborts.
    CommitAbortedOffsets,
    /// A leader never asks a coordinator about a transaction.
    SkipVerification,
    /// A tombstone is dropped without waiting for a replica that is away.
    DropTombstonesAlone,
    /// A partition goes to its new owner before the old one has revoked it.
    AssignBeforeRevocation,
}

#[cfg(not(feature = "planted-bugs"))]
#[inline]
pub const fn is_on(_: Bug) -> bool {
    false
}

#[cfg(feature = "planted-bugs")]
thread_local! {
    /// The bug that is on in this thread's simulation.
    pub static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "planted-bugs")]
pub fn is_on(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

#[cfg(feature = "planted-bugs")]
impl Bug {
    pub const ALL: &[Self] = &[
        Self::TruncateToHighWatermark,
        Self::SkipEpochReconciliation,
        Self::HighWatermarkUnderMinIsr,
        Self::ShrinkIsrAlone,
        Self::ReportUnsynced,
        Self::ForgetSequences,
        Self::KeepElrAfterCrash,
        Self::AdmitStaleBrokerEpoch,
        Self::ElectAnyReplica,
        Self::FinishMoveEarly,
        Self::TrustAnyDirectory,
        Self::TrustAfterUncleanStop,
        Self::ReplyAheadOfProduce,
        Self::IgnoreFetchReplyLimit,
        Self::IgnoreTimeSlice,
        Self::ForgetCommittedOffsets,
        Self::AcceptStaleCommit,
        Self::ElectWithoutComparing,
        Self::CommitEarlierEpochsByQuorum,
        Self::ReportWhileFollowing,
        Self::ForgetFencedWitness,
        Self::HandOverAtOnce,
        Self::ChangeRuleAtOnce,
        Self::CommitAloneAtMinIsr1,
        Self::AbortPreparedCommit,
        Self::OmitAbortedList,
        Self::CommitAbortedOffsets,
        Self::SkipVerification,
        Self::DropTombstonesAlone,
        Self::AssignBeforeRevocation,
    ];
}
