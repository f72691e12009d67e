//! The replicas that a throttle applies to.

use std::collections::BTreeSet;

use crate::metadata::BrokerId;

/// Written as `*`, or as `PARTITION:BROKER` pairs with commas between them.
pub(crate) enum ReplicaList {
    All,
    Only(BTreeSet<(i32, BrokerId)>),
}

impl ReplicaList {
    pub fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        let number = |text: &str| text.parse().ok().filter(|&number: &i32| number >= 0);
        let pairs = text.split_terminator(',').map(|pair| {
            let (index, broker) = pair.split_once(':')?;
            Some((number(index)?, BrokerId(number(broker)?)))
        });
        pairs.collect::<Option<_>>().map(Self::Only)
    }

    pub fn contains(&self, index: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Only(pairs) => pairs.contains(&(index, broker)),
        }
    }
}
