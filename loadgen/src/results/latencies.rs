//! Latency distributions, kept as HdrHistograms of nanoseconds.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// Buckets under 1% wide. That is far below the spread between runs, and a stored histogram
/// takes about a kilobyte.
const SIGNIFICANT_DIGITS: u8 = 2;

/// Room for an hour is allocated at once, so that recording never allocates in practice.
const PREALLOCATED_NS: u64 = 3_600_000_000_000;

/// Every sample of one latency. No value is too large, and none is dropped.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Latencies {
    histogram: Histogram<u64>,
    /// Exact, where the histogram knows only the bucket.
    max_ns: u64,
}

/// The usual points of a distribution, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub p9999: f64,
    pub max: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        let mut histogram = Histogram::new_with_max(PREALLOCATED_NS, SIGNIFICANT_DIGITS)
            .expect("the bounds are valid");
        histogram.auto(true);
        Self {
            histogram,
            max_ns: 0,
        }
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.record_ns(u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX), 1);
    }

    /// Records `count` samples of `ns` nanoseconds.
    #[inline]
    pub fn record_ns(&mut self, ns: u64, count: u64) {
        if count == 0 {
            return;
        }
        // The stored form has signed bounds, and a bucket's bound is up to twice its values.
        let ns = ns.min(u64::MAX / 4);
        self.max_ns = self.max_ns.max(ns);
        self.histogram
            .record_n(ns, count)
            .expect("the histogram grows as needed");
    }

    /// Adds all of `other`'s samples.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.histogram
            .add(&other.histogram)
            .expect("the histogram grows as needed");
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    /// Forgets the samples and keeps the memory.
    pub fn clear(&mut self) {
        self.histogram.reset();
        self.max_ns = 0;
    }

    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    pub fn is_empty(&self) -> bool {
        self.histogram.is_empty()
    }

    /// The latency that `quantile` (0 to 1) of the samples did not exceed, or 0 without samples.
    pub fn quantile_us(&self, quantile: f64) -> f64 {
        self.histogram.value_at_quantile(quantile).min(self.max_ns) as f64 / 1e3
    }

    /// For each bucket in use, its lower end in microseconds and the samples up to its upper end.
    pub(super) fn cumulative(&self) -> Vec<(f64, u64)> {
        let buckets = self.histogram.iter_recorded().scan(0, |below, bucket| {
            *below += bucket.count_at_value();
            let ns = self.histogram.lowest_equivalent(bucket.value_iterated_to());
            Some((ns as f64 / 1e3, *below))
        });
        buckets.collect()
    }

    pub fn max_us(&self) -> f64 {
        self.max_ns as f64 / 1e3
    }

    /// `None` without samples: no latency is not a latency of zero.
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        (!self.is_empty()).then(|| Percentiles {
            count: self.count(),
            mean: self.histogram.mean().round() / 1e3,
            p50: self.quantile_us(0.5),
            p90: self.quantile_us(0.9),
            p99: self.quantile_us(0.99),
            p999: self.quantile_us(0.999),
            p9999: self.quantile_us(0.9999),
            max: self.max_us(),
        })
    }

    /// HdrHistogram's compressed V2 encoding in base64, as in an interval log.
    pub(crate) fn encode(&self) -> String {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&self.histogram, &mut bytes)
            .expect("counts fit 63 bits, and a Vec takes every write");
        BASE64.encode(bytes)
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Latencies")
            .field(&self.percentiles())
            .finish()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    max_ns: u64,
    hdr: String,
}

impl From<Latencies> for Stored {
    fn from(latencies: Latencies) -> Self {
        Self {
            max_ns: latencies.max_ns,
            hdr: latencies.encode(),
        }
    }
}

impl TryFrom<Stored> for Latencies {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        let damaged = |cause: &dyn fmt::Display| format!("damaged histogram ({cause})");
        let bytes = BASE64
            .decode(&stored.hdr)
            .map_err(|error| damaged(&error))?;
        let mut histogram: Histogram<u64> = Deserializer::new()
            .deserialize(&mut &bytes[..])
            .map_err(|error| damaged(&error))?;
        histogram.auto(true);
        Ok(Self {
            histogram,
            max_ns: stored.max_ns,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_a_tail_that_averaging_would_halve() {
        let (mut calm, mut stalled) = (Latencies::default(), Latencies::default());
        calm.record_ns(100_000, 1000);
        stalled.record_ns(100_000, 950);
        stalled.record_ns(1_000_000_001, 50);
        calm.merge(&stalled);
        let merged = calm.percentiles().unwrap();
        assert_eq!(
            (merged.count, merged.p99, merged.max),
            (2000, 1_000_000.001, 1_000_000.001)
        );
        assert!((100.0..101.0).contains(&merged.p50), "{}", merged.p50);
    }

    #[test]
    fn extreme_values_are_stored_and_read_back() {
        let mut latencies = Latencies::default();
        for latency in [Duration::ZERO, Duration::from_secs(86_400), Duration::MAX] {
            latencies.record(latency);
        }
        let json = serde_json::to_string(&latencies).unwrap();
        assert!(json.contains("\"HISTF"), "{json}");
        assert_eq!(serde_json::from_str::<Latencies>(&json).unwrap(), latencies);
        assert_eq!(latencies.count(), 3);
    }
}
