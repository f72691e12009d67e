//! Whether each transaction is in the log whole or not at all.

use std::collections::BTreeSet;

use super::partition::SendOutcomes;
use super::ranges::Ranges;
use super::seen::SeenSequences;

/// Counts the transactions of which a `read_committed` reader got some records, and provably never
/// will get others. `partitions` holds what the producer sent to each, and what was found there.
pub(super) fn count_torn(producer: usize, partitions: &[(&SendOutcomes, &SeenSequences)]) -> u64 {
    let (mut incomplete, mut torn) = (BTreeSet::new(), BTreeSet::new());
    for (outcomes, seen) in partitions.iter().filter(|(_, seen)| seen.reached_end) {
        let found = &seen.producers[producer];
        // Whether a removal was allowed is for the count of lost records to say.
        let accounted = (found.sequences).or(&found.maybe_skipped(&Ranges::default()));
        let lacking =
            (outcomes.transactions.iter()).filter(|part| !accounted.covers(&part.sequences));
        incomplete.extend(lacking.map(|part| part.transaction));
    }
    for (outcomes, seen) in partitions {
        let present = outcomes.transactions.iter().filter(|part| {
            incomplete.contains(&part.transaction)
                && seen.producers[producer].sequences.touches(&part.sequences)
        });
        torn.extend(present.map(|part| part.transaction));
    }
    torn.len() as u64
}
