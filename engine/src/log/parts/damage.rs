//! What a log knows to be damaged.

use super::segments::Segments;
use crate::epochs::Epochs;
use crate::{Damage, Offset, ReadError};

#[derive(Debug, Default)]
pub struct KnownDamage {
    /// Lowest offset first; at most one for a segment.
    found: Vec<Damage>,
    /// How far the log is known to have reached, and under which epochs. Until the repair, the
    /// checkpoint vouches for that much, so recovery can never take the damage for a torn tail.
    reach: Option<(Offset, Epochs)>,
    /// Counts the changes that a checkpoint must save.
    revision: u64,
}

impl KnownDamage {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn lowest(&self) -> Option<&Damage> {
        self.found.first()
    }

    pub fn reach(&self) -> Option<&(Offset, Epochs)> {
        self.reach.as_ref()
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The base offsets of the damaged segments.
    pub fn segments(&self, segments: &Segments) -> Vec<Offset> {
        let damaged = (self.found.iter()).filter_map(|damage| segments.holding(damage.offset));
        damaged.map(|segment| segment.summary.base).collect()
    }

    /// Notes damage in a segment. Returns it if it is news, and lies in what the log still has.
    pub fn add(&mut self, mut damage: Damage, segments: &Segments) -> Option<Damage> {
        let summary = segments.holding(damage.offset)?.summary;
        damage.offset = damage.offset.max(segments.start);
        let hides_it = |known: &Damage| (summary.base..=damage.offset).contains(&known.offset);
        if summary.end <= segments.start || self.found.iter().any(hides_it) {
            return None;
        }
        (self.found).retain(|known| !(damage.offset..summary.end).contains(&known.offset));
        self.found.push(damage.clone());
        self.found.sort_by_key(|known| known.offset);
        self.extend_reach(segments.end, &segments.epochs);
        Some(damage)
    }

    /// Notes that the sound batches end at `damage`, although the log once reached `reach`.
    pub fn add_early_end(&mut self, damage: Damage, reach: Offset, epochs: &Epochs) {
        self.found.push(damage);
        self.extend_reach(reach, epochs);
    }

    pub fn advance_start(&mut self, start: Offset) {
        for damage in &mut self.found {
            damage.offset = damage.offset.max(start);
        }
    }

    pub fn clear(&mut self) {
        (self.found, self.reach) = (Vec::new(), None);
    }

    /// How far a read from `from` may go: to the end, or to the next damage. Damage hides the rest
    /// of its own segment, but not the segments after it.
    #[inline]
    pub fn readable_end(&self, from: Offset, segments: &Segments) -> Result<Offset, ReadError> {
        let (start, end) = (segments.start, segments.end);
        for damage in self.found.iter().filter(|_| from >= start) {
            if from < damage.offset {
                return Ok(damage.offset);
            }
            if segments.find(from) == segments.find(damage.offset) {
                return Err(ReadError::Damaged(Box::new(damage.clone())));
            }
        }
        if from < start || from > end {
            return Err(ReadError::OutOfRange { start, end });
        }
        Ok(end)
    }

    fn extend_reach(&mut self, end: Offset, epochs: &Epochs) {
        self.revision += 1;
        if self.reach.as_ref().is_none_or(|(known, _)| *known < end) {
            self.reach = Some((end, epochs.before(end)));
        }
    }
}
