//! A batch of records under construction.

use std::borrow::Cow;
use std::fmt;

use crate::controller::Counters;
use crate::metadata::{Image, Record};

/// The failover of a large broker logs this many partitions, and the rest at debug level.
const MAX_NOTES_PER_ROUND: usize = 100;

/// Records to be committed together, and the image as it would then be.
pub(in crate::controller) struct Draft<'a> {
    pub(super) image: Cow<'a, Image>,
    pub(super) records: Vec<Record>,
    weight: usize,
    pub(super) outcome: Outcome,
}

/// What to log and count once a draft is committed.
#[derive(Default)]
pub(in crate::controller) struct Outcome {
    pub(super) counters: Counters,
    notes: Vec<(Severity, String)>,
    notes_left_out: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Routine,
    Warning,
}

impl<'a> Draft<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self {
            image: Cow::Borrowed(image),
            records: Vec::new(),
            weight: 0,
            outcome: Outcome::default(),
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Roughly how large the entry is, in partitions.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn push(&mut self, record: Record) {
        self.weight += match &record {
            Record::CreateTopic { partitions, .. } | Record::AddPartitions { partitions, .. } => {
                partitions.len()
            }
            _ => 1,
        };
        self.image.to_mut().apply_record(&record);
        self.records.push(record);
    }

    pub fn finish(self) -> (Vec<Record>, Outcome) {
        (self.records, self.outcome)
    }
}

impl Outcome {
    pub fn report(self, counters: &mut Counters) {
        counters.add(&self.counters);
        for (severity, note) in self.notes {
            match severity {
                Severity::Routine => tracing::info!("{note}"),
                Severity::Warning => tracing::warn!("{note}"),
            }
        }
        if self.notes_left_out > 0 {
            let count = self.notes_left_out;
            tracing::info!("and {count} more changes, which are logged at debug level");
        }
    }

    pub(super) fn note(&mut self, severity: Severity, note: fmt::Arguments) {
        if severity == Severity::Warning || self.notes.len() < MAX_NOTES_PER_ROUND {
            self.notes.push((severity, note.to_string()));
        } else {
            self.notes_left_out += 1;
            tracing::debug!("proposing: {note}");
        }
    }
}
