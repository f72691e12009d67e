//! The faults that a cell can run under, and what it takes to survive each.

use std::fmt;
use std::str::FromStr;

use super::parse::{ParseSettingError, invalid, stored_as_words};

macro_rules! faults {
    ($($variant:ident $name:literal $words:literal $story:literal)*) => {
        /// What is done to the cluster while a cell runs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Fault {
            $(#[doc = $story] $variant,)*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// A few words, for a column or a label.
            pub fn words(self) -> &'static str {
                match self {
                    $(Self::$variant => $words,)*
                }
            }

            /// What happens, in a sentence.
            pub fn story(self) -> &'static str {
                match self {
                    $(Self::$variant => $story,)*
                }
            }
        }
    };
}

faults! {
    None "none" "healthy" "The cluster is healthy."
    OneFollowerDown "one-follower-down" "one broker down" "One follower is down for the whole measurement."
    TwoFollowersDown "two-followers-down" "two brokers down" "Two followers are down for the whole measurement."
    KillLeader "kill-leader" "leader killed" "The leader's process is killed. Its page cache survives."
    KillFollower "kill-follower" "follower killed" "A follower's process is killed."
    KillTwoFollowers "kill-two-followers" "two followers killed" "Two followers' processes are killed."
    FreezeFollower "freeze-follower" "follower frozen" "A follower stops running, with its connections open."
    SlowFollower "slow-follower" "follower slow" "A follower replicates slowly."
    IsolateLeader "isolate-leader" "leader cut off" "The leader is cut off from its peers but not from clients, then killed."
    RollingRestart "rolling-restart" "rolling restart" "Each broker in turn is stopped cleanly and started again."
    PowerCutLeader "power-cut-leader" "leader loses power" "The leader loses power, and with it every byte not yet synced."
    PowerCutAll "power-cut-all" "all lose power" "All brokers lose power at once, and with it every byte not yet synced."
    LoseLeaderDisk "lose-leader-disk" "leader loses its disk" "The leader is killed and returns with an empty disk."
    ShrinkIsrThenLoseLeader "shrink-isr-then-lose-leader" "lone leader loses its disk" "The ISR shrinks to the leader, then the leader and its disk are lost."
    StaleReplicaReturns "stale-replica-returns" "stale replica returns" "A replica that fell behind returns while all others are down."
    DropAcks "drop-acks" "acks dropped" "Replies to producers are dropped after the records were appended."
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Fault {
    type Err = ParseSettingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .iter()
            .copied()
            .find(|fault| fault.name() == text)
            .ok_or_else(|| {
                let names: Vec<_> = Self::ALL.iter().map(|fault| fault.name()).collect();
                invalid("fault", text, &format!("one of {}", names.join(", ")))
            })
    }
}

impl Fault {
    pub fn is_none(self) -> bool {
        self == Self::None
    }

    /// Whether the cluster stays the same throughout the measured window.
    pub(crate) fn is_steady(self) -> bool {
        matches!(
            self,
            Self::None | Self::OneFollowerDown | Self::TwoFollowersDown
        )
    }

    /// Whether a record with this protection outlives the fault, however that is timed.
    pub(super) fn is_survived(self, protection: Protection) -> bool {
        let Protection {
            successor_has_it,
            second_copy,
            on_disk,
        } = protection;
        match self {
            Self::None
            | Self::OneFollowerDown
            | Self::TwoFollowersDown
            | Self::KillFollower
            | Self::KillTwoFollowers
            | Self::FreezeFollower
            | Self::SlowFollower
            | Self::DropAcks => true,
            Self::KillLeader
            | Self::IsolateLeader
            | Self::RollingRestart
            | Self::StaleReplicaReturns => successor_has_it,
            Self::PowerCutLeader => successor_has_it && (second_copy || on_disk),
            Self::PowerCutAll => successor_has_it && on_disk,
            Self::LoseLeaderDisk | Self::ShrinkIsrThenLoseLeader => successor_has_it && second_copy,
        }
    }
}

/// What the settings guarantee about a record once it is acknowledged.
#[derive(Clone, Copy)]
pub(super) struct Protection {
    /// Whichever replica is elected next holds it.
    pub successor_has_it: bool,
    pub second_copy: bool,
    pub on_disk: bool,
}

stored_as_words!(Fault);
