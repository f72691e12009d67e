//! The steps of which every fault is made, and how they are written.

use std::fmt;

macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $word:literal $words:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// As a plan writes it.
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            /// As a sentence says it.
            pub fn words(self) -> &'static str {
                match self {
                    $(Self::$variant => $words,)*
                }
            }

            fn parse(text: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.word() == text)
            }

            fn list() -> String {
                [$($word),*].join(", ")
            }
        }
    };
}

vocabulary! {
    /// What is done to nodes.
    Verb {
        Kill "kill" "kill",
        Stop "stop" "stop",
        Freeze "freeze" "freeze",
        Isolate "isolate" "isolate",
        Slow "slow" "slow down",
        PowerCut "power-cut" "cut the power of",
        Wipe "wipe" "kill and wipe",
        /// One at a time, cleanly, with a full ISR in between.
        Restart "restart" "restart",
        /// Ends whatever was done to them.
        Heal "heal" "heal",
    }
}

vocabulary! {
    /// Nodes, by the role that they had for the first partition when the ISR was last full.
    Victims {
        Leader "leader" "the leader",
        Follower "follower" "a follower",
        SecondFollower "second-follower" "a second follower",
        Followers "followers" "the followers",
        /// The replicas to which nothing has been done.
        Others "others" "the other replicas",
        Brokers "brokers" "all brokers",
        Controllers "controllers" "the controllers",
        All "all" "all nodes",
        /// With its controller.
        LeaderZone "leader-zone" "the leader's zone",
        FollowerZone "follower-zone" "a follower's zone",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Step {
    Do(Verb, Victims),
    /// Several times, each producer's next reply is dropped and its connection closed.
    DropAcks,
    /// For a quarter of the cell's duration.
    Wait,
    /// Until the cluster has dropped the failed brokers, and whoever can write does so again.
    Settle,
    /// Heals every node, and waits for a full ISR.
    Recover,
}

impl Step {
    pub(super) fn parse(text: &str) -> Option<Self> {
        Some(match (text, text.split_once(':')) {
            ("wait", _) => Self::Wait,
            ("settle", _) => Self::Settle,
            ("recover", _) => Self::Recover,
            (_, pair) => {
                let (verb, victims) = pair?;
                Self::Do(Verb::parse(verb.trim())?, Victims::parse(victims.trim())?)
            }
        })
    }

    pub(super) fn grammar() -> String {
        format!(
            "wait, settle, recover, or WHAT:WHOM, where WHAT is one of {} and WHOM one of {}",
            Verb::list(),
            Victims::list()
        )
    }

    /// Nothing for a step that breaks nothing.
    pub(super) fn words(self) -> Option<String> {
        match self {
            Self::Do(Verb::Heal, _) => None,
            Self::Do(verb, victims) => Some(format!("{} {}", verb.words(), victims.words())),
            Self::DropAcks => Some("drop acks".to_owned()),
            Self::Wait | Self::Settle | Self::Recover => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Do(verb, victims) => write!(f, "{}:{}", verb.word(), victims.word()),
            Self::DropAcks => f.write_str("drop-acks"),
            Self::Wait => f.write_str("wait"),
            Self::Settle => f.write_str("settle"),
            Self::Recover => f.write_str("recover"),
        }
    }
}
