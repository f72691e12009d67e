//! Offsets, epochs, ids and time, each with a type of its own.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's place in its log.
    Offset(i64)
}
number! {
    /// Counts a partition's changes of leader. Every batch carries the epoch that wrote it.
    LeaderEpoch(i32)
}
number! {
    /// Wall-clock milliseconds since 1970.
    Timestamp(i64)
}
number! {
    /// Names an idempotent producer.
    ProducerId(i64)
}

impl Offset {
    /// Above every offset: a read up to here is bounded only by the log.
    pub const MAX: Self = Self(i64::MAX);
}

impl Add<i64> for Offset {
    type Output = Self;
    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl AddAssign<i64> for Offset {
    fn add_assign(&mut self, records: i64) {
        self.0 += records;
    }
}

impl Sub<i64> for Offset {
    type Output = Self;
    fn sub(self, records: i64) -> Self {
        Self(self.0 - records)
    }
}

impl Sub for Offset {
    type Output = i64;
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl Timestamp {
    /// What a record without a timestamp carries.
    pub const NONE: Self = Self(-1);

    /// The time from here to `later`, or zero if that is not later.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_millis(later.0.saturating_sub(self.0).max(0).unsigned_abs())
    }
}

/// Saturates, since settings use the greatest value for "never".
impl Add<Duration> for Timestamp {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        let millis = i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        Self(self.0.saturating_add(millis))
    }
}

/// The present, on both clocks. Logic takes it as an argument, so that a simulator can supply it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// For deadlines.
    pub instant: Instant,
    /// For what is stored or compared with record timestamps.
    pub wall: Timestamp,
}

impl Now {
    /// Reads the system's clocks.
    pub fn read() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            instant: Instant::now(),
            wall: Timestamp(0) + since_1970,
        }
    }
}

/// The wall clock moves by whole milliseconds: add to a fixed origin, not step by step.
impl Add<Duration> for Now {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self {
            instant: self.instant + span,
            wall: self.wall + span,
        }
    }
}

/// A producer in one of its epochs. A higher epoch fences the lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProducerIdAndEpoch {
    pub id: ProducerId,
    pub epoch: i16,
}
