//! Sets of numbers that are mostly consecutive.

use std::ops::Range;

/// A set kept as sorted runs, so that any number of consecutive members costs one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub fn of(range: Range<u64>) -> Self {
        let mut set = Self::default();
        set.insert(range);
        set
    }

    /// Adds a number, and says whether it is new.
    #[inline]
    pub fn insert_one(&mut self, number: u64) -> bool {
        if let Some(last) = self.0.last_mut().filter(|last| last.end == number) {
            last.end += 1;
            return true;
        }
        let is_new = self.run_with(number).is_none();
        self.insert(number..number + 1);
        is_new
    }

    pub fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        if let Some(last) = self.0.last_mut().filter(|last| last.end == range.start) {
            return last.end = range.end;
        }
        let from = self.0.partition_point(|run| run.end < range.start);
        let to = self.0.partition_point(|run| run.start <= range.end);
        if from < to {
            range = range.start.min(self.0[from].start)..range.end.max(self.0[to - 1].end);
        }
        self.0.splice(from..to, [range]);
    }

    pub fn count(&self) -> u64 {
        self.runs().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One more than the greatest member.
    #[inline]
    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.end)
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn run_with(&self, number: u64) -> Option<Range<u64>> {
        let index = self.0.partition_point(|run| run.end <= number);
        self.0.get(index).filter(|run| run.start <= number).cloned()
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        (self.run_with(range.start)).is_some_and(|run| run.end >= range.end)
    }

    pub fn touches(&self, range: &Range<u64>) -> bool {
        let index = self.0.partition_point(|run| run.end <= range.start);
        self.0.get(index).is_some_and(|run| run.start < range.end)
    }

    pub fn or(&self, other: &Self) -> Self {
        self.complement().minus(other).complement()
    }

    pub fn and(&self, other: &Self) -> Self {
        let mut both = Self::default();
        let (mut left, mut right) = (self.runs().peekable(), other.runs().peekable());
        while let (Some(a), Some(b)) = (left.peek(), right.peek()) {
            both.insert(a.start.max(b.start)..a.end.min(b.end));
            match a.end < b.end {
                true => left.next(),
                false => right.next(),
            };
        }
        both
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.and(&other.complement())
    }

    fn complement(&self) -> Self {
        let mut rest = Self::default();
        let mut from = 0;
        for run in self.runs() {
            rest.insert(from..run.start);
            from = run.end;
        }
        rest.insert(from..u64::MAX);
        rest
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn random_set(random: &mut fastrand::Rng) -> (Ranges, BTreeSet<u64>) {
        let (mut set, mut model) = (Ranges::default(), BTreeSet::new());
        for _ in 0..random.usize(..20) {
            let start = random.u64(..60);
            if random.bool() {
                assert_eq!(set.insert_one(start), model.insert(start));
            } else {
                let range = start..start + random.u64(..6);
                set.insert(range.clone());
                model.extend(range);
            }
        }
        (set, model)
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ((a, a_model), (b, b_model)) = (random_set(&mut random), random_set(&mut random));
            for (set, model) in [
                (a.or(&b), &a_model | &b_model),
                (a.and(&b), &a_model & &b_model),
                (a.minus(&b), &a_model - &b_model),
                (a, a_model),
            ] {
                assert!(set.runs().flatten().eq(model), "seed {seed}");
                let apart = set.0.windows(2).all(|pair| pair[0].end < pair[1].start);
                assert!(apart, "seed {seed}: neighbouring runs are merged");
            }
        }
    }
}
