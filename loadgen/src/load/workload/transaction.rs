//! How much goes into one transaction.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each record's due time is kept until its commit. A transaction by time ends here too.
pub(in crate::load) const MAX_TRANSACTION_RECORDS: u32 = 4_000_000;
/// With the client's timeout on top, it stays within the 15 minutes that brokers allow.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(600);

/// When a producer commits. Written `100records` or `10ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum TransactionSize {
    Records(u32),
    /// Since its first record.
    Time(Duration),
}

impl TransactionSize {
    /// What the producer gives as `transaction.timeout.ms`: Java's default, beyond the planned time.
    pub(in crate::load) fn timeout_ms(self) -> i32 {
        60_000
            + match self {
                Self::Records(_) => 0,
                Self::Time(time) => time.as_millis() as i32,
            }
    }
}

impl fmt::Display for TransactionSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Records(count) => write!(f, "{count}records"),
            Self::Time(time) => humantime::format_duration(*time).fmt(f),
        }
    }
}

impl FromStr for TransactionSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.strip_suffix("records").unwrap_or(text).trim().parse();
        match (count, humantime::parse_duration(text)) {
            (Ok(count @ 1..=MAX_TRANSACTION_RECORDS), _) => Ok(Self::Records(count)),
            (_, Ok(time)) if !time.is_zero() && time <= MAX_TRANSACTION_TIME => {
                Ok(Self::Time(time))
            }
            _ => Err(format!(
                "{text:?} is not a transaction's size: use none, up to {MAX_TRANSACTION_RECORDS} \
                 records such as 100records, or up to 10 minutes such as 10ms"
            )),
        }
    }
}

impl TryFrom<String> for TransactionSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TransactionSize> for String {
    fn from(size: TransactionSize) -> Self {
        size.to_string()
    }
}
