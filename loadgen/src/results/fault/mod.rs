//! The faults that a cell can run under. Each is a list of steps, and some lists have a name.

mod step;
mod survival;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::parse::{ParseSettingError, invalid, stored_as_words};
use Step::{Do, Recover, Settle, Wait};
use Verb::{Freeze, Heal, Isolate, Kill, PowerCut, Restart, Slow, Stop, Wipe};
use Victims::{Brokers, Follower, Followers, Leader, Others, SecondFollower};
pub(crate) use step::{Step, Verb, Victims};
pub(super) use survival::Protection;

const PARTS_MAX: usize = 24;

macro_rules! faults {
    ($($variant:ident $name:literal $words:literal $description:literal [$($step:expr),*])*) => {
        /// What is done to the cluster while a cell runs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Fault {
            $(#[doc = $description] $variant,)*
            /// Steps and named faults, written with `+` between them.
            Composed(Composition),
        }

        const NAMED: &[Named] = &[$(Named {
            fault: Fault::$variant,
            name: $name,
            words: $words,
            description: $description,
            steps: &[$($step),*],
        }),*];

        impl Fault {
            /// Those that have a name.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

faults! {
    None "none" "healthy" "The cluster is healthy." []
    OneFollowerDown "one-follower-down" "one broker down"
        "One follower is down for the whole measurement."
        [Do(Stop, Follower), Settle]
    TwoFollowersDown "two-followers-down" "two brokers down"
        "Two followers are down for the whole measurement."
        [Do(Stop, Follower), Do(Stop, SecondFollower), Settle]
    KillLeader "kill-leader" "leader killed"
        "The leader's process is killed. Its page cache survives."
        [Do(Kill, Leader), Settle, Wait, Recover]
    KillFollower "kill-follower" "follower killed"
        "A follower's process is killed."
        [Do(Kill, Follower), Settle, Wait, Recover]
    KillTwoFollowers "kill-two-followers" "two followers killed"
        "Two followers' processes are killed."
        [Do(Kill, Follower), Do(Kill, SecondFollower), Settle, Wait, Recover]
    FreezeFollower "freeze-follower" "follower frozen"
        "A follower stops running, with its connections open."
        [Do(Freeze, Follower), Settle, Wait, Recover]
    SlowFollower "slow-follower" "follower slow"
        "A follower replicates slowly."
        [Do(Slow, Follower), Wait, Wait, Recover]
    IsolateLeader "isolate-leader" "leader cut off"
        "The leader is cut off from its peers but not from clients, then killed."
        [Do(Isolate, Leader), Wait, Do(Kill, Leader), Settle, Wait, Recover]
    RollingRestart "rolling-restart" "rolling restart"
        "Each broker in turn is stopped cleanly and started again."
        [Do(Restart, Others), Recover]
    PowerCutLeader "power-cut-leader" "leader loses power"
        "The leader loses power: it falls silent, and every byte not yet synced is gone."
        [Do(PowerCut, Leader), Settle, Wait, Recover]
    PowerCutAll "power-cut-all" "all lose power"
        "All brokers lose power at once, and with it every byte not yet synced."
        [Do(PowerCut, Brokers), Wait, Recover]
    LoseLeaderDisk "lose-leader-disk" "leader loses its disk"
        "The leader is killed and returns with an empty disk."
        [Do(Wipe, Leader), Settle, Wait, Recover]
    ShrinkIsrThenLoseLeader "shrink-isr-then-lose-leader" "lone leader loses its disk"
        "The ISR shrinks to the leader, then the leader and its disk are lost."
        [Do(Freeze, Followers), Settle, Wait, Do(Wipe, Leader), Do(Heal, Followers), Settle, Wait, Recover]
    StaleReplicaReturns "stale-replica-returns" "stale replica returns"
        "A replica that fell behind returns while all others are down."
        [Do(Freeze, Follower), Settle, Wait, Do(Kill, Others), Do(Heal, Follower), Settle, Wait, Recover]
    DropAcks "drop-acks" "acks dropped"
        "Replies to producers are dropped after the records were appended."
        [Step::DropAcks]
    ShrinkIsr "shrink-isr" "ISR shrinks to the leader"
        "Two followers are stopped, one after the other, so that writes meet each size of the ISR."
        [Do(Stop, Follower), Settle, Wait, Do(Stop, SecondFollower), Settle, Wait]
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Named {
    fault: Fault,
    name: &'static str,
    words: &'static str,
    description: &'static str,
    steps: &'static [Step],
}

/// A fault as a plan composed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Composition([Option<Part>; PARTS_MAX]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    /// An index into [`NAMED`].
    Named(u8),
    Step(Step),
}

impl Part {
    fn parse(text: &str) -> Option<Self> {
        let named = NAMED.iter().position(|named| named.name == text);
        let named = named.map(|index| Self::Named(index as u8));
        named.or_else(|| Step::parse(text).map(Self::Step))
    }

    fn read<T>(self, named: fn(&'static Named) -> T, step: fn(Step) -> T) -> T {
        match self {
            Self::Named(index) => named(&NAMED[usize::from(index)]),
            Self::Step(own) => step(own),
        }
    }
}

impl Fault {
    pub fn is_none(self) -> bool {
        self == Self::None
    }

    /// A few words, for a column or a label.
    pub fn words(self) -> Cow<'static, str> {
        let words = |part: Part| part.read(|named| Some(named.words.to_owned()), Step::words);
        Vec::from_iter(self.parts().filter_map(words))
            .join(", then ")
            .into()
    }

    /// What happens, in a sentence.
    pub fn description(self) -> Cow<'static, str> {
        match NAMED.iter().find(|named| named.fault == self) {
            Some(named) => named.description.into(),
            _ => format!("In order: {}. As a plan writes it: {self}.", self.words()).into(),
        }
    }

    pub(crate) fn steps(self) -> Vec<Step> {
        let steps = |part: Part| part.read(|named| named.steps.to_vec(), |step| vec![step]);
        self.parts().flat_map(steps).collect()
    }

    /// Whether any step does this.
    pub(crate) fn does(self, verb: Verb) -> bool {
        let does = |step: &Step| matches!(step, Do(done, _) if *done == verb);
        self.steps().iter().any(does)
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
        protection.outlasts(&self.steps())
    }

    fn parts(self) -> impl Iterator<Item = Part> {
        let mut parts = [Option::None; PARTS_MAX];
        match self {
            Self::Composed(composition) => parts = composition.0,
            _ => {
                let index = NAMED.iter().position(|named| named.fault == self);
                parts[0] = index.map(|index| Part::Named(index as u8));
            }
        }
        parts.into_iter().flatten()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |part: Part| part.read(|named| named.name.to_owned(), |step| step.to_string());
        f.pad(&Vec::from_iter(self.parts().map(text)).join("+"))
    }
}

impl FromStr for Fault {
    type Err = ParseSettingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(named) = NAMED.iter().find(|named| named.name == text.trim()) {
            return Ok(named.fault);
        }
        let mut parts = [Option::None; PARTS_MAX];
        for (index, word) in text.split('+').map(str::trim).enumerate() {
            let too_long = || invalid("fault", text, &format!("at most {PARTS_MAX} parts"));
            let part = Part::parse(word).ok_or_else(|| {
                let names = Vec::from_iter(NAMED.iter().map(|named| named.name)).join(", ");
                let steps = Step::grammar();
                let expected = format!("one of {names}; or join these and steps with +: {steps}");
                invalid("fault", word, &expected)
            })?;
            *parts.get_mut(index).ok_or_else(too_long)? = Some(part);
        }
        let fault = Self::Composed(Composition(parts));
        let breaks_something = |step: &Step| match step {
            Do(verb, _) => *verb != Heal,
            other => *other == Step::DropAcks,
        };
        match fault.steps().iter().any(breaks_something) {
            true => Ok(fault),
            false => Err(invalid(
                "fault",
                text,
                "a step that breaks something, or none",
            )),
        }
    }
}

stored_as_words!(Fault);

#[cfg(test)]
mod tests {
    use crate::results::{Acks, Fsync, Setup};

    use super::*;

    #[test]
    fn faults_compose_and_read_back_as_they_are_written() {
        let fault: Fault = "one-follower-down + power-cut:leader+wait".parse().unwrap();
        assert_eq!(fault.to_string(), "one-follower-down+power-cut:leader+wait");
        let steps = [Do(Stop, Follower), Settle, Do(PowerCut, Leader), Wait];
        assert_eq!(fault.steps(), steps);
        let words = "one broker down, then cut the power of the leader";
        assert_eq!(fault.words(), words);

        for (text, expected) in [
            (
                "kill:leader+kill:boss",
                "\"kill:boss\" is not a valid fault",
            ),
            ("kill:leader+", "\"\" is not a valid fault"),
            ("wait+heal:leader", "a step that breaks something"),
            (&["kill:leader"; 25].join("+"), "at most 24 parts"),
        ] {
            let error = text.parse::<Fault>().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_guarantee_holds_while_fewer_replicas_lose_data_than_an_ack_stands_for() {
        let (all, never, always) = (Acks::All, Fsync::Never, Fsync::Always);
        for (fault, acks, min_isr, fsync, zones, holds) in [
            ("wipe:leader+wipe:follower", all, 2, never, 0, false),
            ("wipe:leader+wipe:follower", all, 3, never, 0, true),
            ("wipe:leader+recover+wipe:leader", all, 2, never, 0, true),
            ("wipe:leader+kill:follower", all, 2, never, 0, false),
            ("kill:brokers", all, 1, never, 0, true),
            ("power-cut:all", all, 3, never, 0, false),
            ("power-cut:all", all, 1, always, 0, true),
            ("wipe:follower", Acks::One, 1, never, 0, true),
            ("wipe:follower", Acks::One, 1, never, 3, false),
            ("wipe:leader-zone", all, 2, never, 3, true),
            ("wipe:leader-zone", all, 1, always, 3, false),
            ("wipe:controllers", all, 3, always, 0, false),
        ] {
            let setup = Setup {
                fault: fault.parse().unwrap(),
                acks,
                min_isr,
                fsync,
                zones,
                ..Setup::default()
            };
            assert_eq!(setup.guarantees_no_loss(), holds, "{setup:?}");
        }
    }
}
