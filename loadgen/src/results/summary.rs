//! A cell's figures over all its repeats: one element of `cells` in `results.json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cell::{Cell, per};
use super::estimate::Uncertainty;
use super::interval::Interval;
use super::latencies::Percentiles;
use super::measurement::{Audit, Generator, Measurement, Transactions};
use super::promise::Loss;
use super::repeat::{Repeat, StageSplit, ZoneTraffic};
use super::setup::{Acks, Setup};
use super::verdict::{Verdict, judge};

/// Counts are sums over the repeats, rates are totals over total time, and percentiles come from
/// the merged histograms.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// With the replication factor and minimum ISR that were read back from the broker.
    #[serde(flatten)]
    pub setup: Setup,
    pub verdict: Verdict,
    pub verdict_reason: Option<String>,
    pub promise: String,
    pub repeats: usize,
    pub seconds: f64,
    pub offered_per_second: f64,
    /// Acknowledged, or at acks=0 delivered.
    pub records_per_second: f64,
    pub delivered_per_second: f64,
    /// Of record values before compression, in millions of bytes.
    pub megabytes_per_second: f64,
    pub ack_latency_us: Option<Percentiles>,
    pub end_to_end_latency_us: Option<Percentiles>,
    pub send_delay_us: Option<Percentiles>,
    pub audit: Audit,
    pub loss: Option<Loss>,
    pub errors: BTreeMap<String, u64>,
    pub retries: u64,
    pub throttled_ms: f64,
    pub commits: u64,
    pub failed_commits: u64,
    pub transactions: Option<TransactionSummary>,
    pub zone_megabytes_per_second: Option<ZoneTraffic<f64>>,
    pub records_per_batch: Option<f64>,
    pub bytes_per_batch: Option<f64>,
    /// Only at acks=1, since acks=all waits for replication.
    pub peak_unreplicated: Option<u32>,
    pub drain_megabytes_per_second: Option<f64>,
    pub uncertainty: Uncertainty,
    pub intervals: Intervals,
    pub brokers: Option<Footprint>,
    pub stages: Option<StageSplit>,
    /// The processor time is a sum. Each other figure is the worst of any repeat.
    pub generator: Generator,
    /// The worst of any repeat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_error_us: Option<f64>,
    pub settings: BTreeMap<String, String>,
    pub notes: Vec<String>,
}

/// How the main figures vary from one repeat to the next.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Intervals {
    pub records_per_second: Option<Interval>,
    /// Of the ack latency, or at acks=0 of the end-to-end latency.
    pub p50_us: Option<Interval>,
    pub p99_us: Option<Interval>,
    pub p999_us: Option<Interval>,
    pub outage_ms: Option<Interval>,
    pub lost: Option<Interval>,
    /// The time that the producers take to write as many records as were lost.
    pub lost_ms: Option<Interval>,
    pub commits_per_second: Option<Interval>,
    pub commit_p99_us: Option<Interval>,
    /// Records a second. Zero for a search in which no rate held.
    pub rate_found: Option<Interval>,
}

/// The counts are over the warm-up too.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TransactionSummary {
    pub commits_per_second: f64,
    pub commit_latency_us: Option<Percentiles>,
    pub committed: u64,
    pub aborted: u64,
    pub failed: u64,
    pub in_doubt: u64,
}

/// What the brokers used.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// Of all brokers together.
    pub cores: f64,
    pub cpu_seconds_per_gigabyte: Option<f64>,
    /// The peak of the largest broker.
    pub resident_bytes: u64,
    pub anonymous_bytes: u64,
    pub segments_rolled: Option<u64>,
    pub retention_ran: Option<bool>,
}

impl Cell {
    pub fn summary(&self) -> Summary {
        let setup = self.effective_setup();
        let uncertainty = Uncertainty::of(self);
        let (verdict, verdict_reason) = judge(self, &uncertainty);
        let seconds: f64 = self.loads().map(|load| load.seconds).sum();
        let total = |figure: fn(&Measurement) -> u64| self.loads().map(figure).sum::<u64>() as f64;
        let rate = |records: f64| per(records, seconds).unwrap_or(0.0);
        let records_per_second = rate(
            self.loads()
                .map(|load| load.completed(setup.acks) as f64)
                .sum(),
        );
        let percentiles = |which| {
            let merged = self.merged(which).percentiles();
            merged.filter(|_| verdict != Verdict::Refused)
        };

        let (mut audit, mut errors) = (Audit::default(), BTreeMap::new());
        for load in self.loads() {
            audit += load.audit;
            for (name, records) in &load.errors {
                *errors.entry(name.clone()).or_default() += records;
            }
        }
        let drains = || self.loads().filter_map(|load| load.drain);
        let batches = total(|load| load.batches);

        Summary {
            verdict,
            verdict_reason,
            promise: setup.promise(),
            repeats: self.repeats.len(),
            seconds,
            offered_per_second: rate(total(|load| load.offered)),
            records_per_second,
            delivered_per_second: rate(total(|load| load.delivered)),
            megabytes_per_second: records_per_second * f64::from(setup.workload.record_bytes) / 1e6,
            ack_latency_us: percentiles(|load| &load.ack).filter(|_| setup.acks != Acks::Zero),
            end_to_end_latency_us: percentiles(|load| &load.end_to_end),
            send_delay_us: percentiles(|load| &load.send_delay),
            audit,
            loss: (!self.repeats.is_empty()).then(|| Loss::of(self, &setup, &audit)),
            errors,
            retries: self.loads().map(|load| load.retries).sum(),
            throttled_ms: self.loads().fold(0.0, |sum, load| sum + load.throttled_ms),
            commits: self.loads().map(|load| load.commits).sum(),
            failed_commits: self.loads().map(|load| load.failed_commits).sum(),
            transactions: self.transactions(seconds),
            zone_megabytes_per_second: self.zone_traffic(),
            records_per_batch: per(total(|load| load.batch_records), batches),
            bytes_per_batch: per(total(|load| load.batch_bytes), batches),
            peak_unreplicated: self
                .loads()
                .flat_map(|l| &l.timeline.unreplicated)
                .max()
                .copied()
                .filter(|_| setup.acks == Acks::One),
            drain_megabytes_per_second: per(
                drains().map(|drain| drain.bytes as f64 / 1e6).sum(),
                drains().map(|drain| drain.seconds).sum(),
            ),
            uncertainty,
            intervals: self.intervals(),
            brokers: self.footprint(),
            stages: self.stages(),
            generator: self.generator(),
            clock_error_us: self
                .repeats
                .iter()
                .filter_map(|r| r.clock_error_us)
                .reduce(f64::max),
            settings: self
                .repeats
                .last()
                .map(|r| r.read_back.settings.clone())
                .unwrap_or_default(),
            notes: self.notes(&setup),
            setup,
        }
    }

    fn effective_setup(&self) -> Setup {
        let mut setup = self.setup.clone();
        for Repeat { read_back, .. } in &self.repeats {
            setup.replication_factor = read_back
                .replication_factor
                .unwrap_or(setup.replication_factor);
            setup.min_isr = read_back.min_isr.unwrap_or(setup.min_isr);
        }
        setup
    }

    fn intervals(&self) -> Intervals {
        let acks = self.setup.acks;
        let latency = |quantile| {
            let sampled = self
                .loads()
                .map(|load| load.latency(acks))
                .filter(|l| !l.is_empty());
            Interval::of(sampled.map(|latency| latency.quantile_us(quantile)))
        };
        let searches = self
            .repeats
            .iter()
            .filter_map(|repeat| repeat.search.as_ref());
        // At acks=0 only deliveries show an outage, and a backlog holds them up on purpose.
        let workload = &self.setup.workload;
        let shows_outage =
            acks != Acks::Zero || (workload.consumers > 0 && workload.backlog_bytes == 0);
        Intervals {
            records_per_second: Interval::of(self.loads().map(|l| l.records_per_second(acks))),
            p50_us: latency(0.5),
            p99_us: latency(0.99),
            p999_us: latency(0.999),
            outage_ms: Interval::of(self.loads().map(|load| load.outage_ms))
                .filter(|_| shows_outage),
            lost: Interval::of(self.loads().map(|load| load.audit.lost as f64)),
            lost_ms: Interval::of(self.loads().filter_map(|load| {
                per(
                    load.audit.lost as f64 * load.seconds * 1e3,
                    load.offered as f64,
                )
            })),
            commits_per_second: Interval::of(self.loads().filter_map(|load| {
                per(
                    load.transactions.as_ref()?.committed_in_window as f64,
                    load.seconds,
                )
            })),
            commit_p99_us: Interval::of(
                self.loads()
                    .filter_map(|load| Some(load.transactions.as_ref()?.commit.percentiles()?.p99)),
            ),
            rate_found: Interval::of(searches.map(|search| search.found().unwrap_or(0) as f64)),
        }
    }

    fn transactions(&self, seconds: f64) -> Option<TransactionSummary> {
        let mut all: Option<Transactions> = None;
        for transactions in self.loads().flat_map(|load| &load.transactions) {
            all.get_or_insert_default().merge(transactions);
        }
        all.map(|all| TransactionSummary {
            commits_per_second: per(all.committed_in_window as f64, seconds).unwrap_or(0.0),
            commit_latency_us: all.commit.percentiles(),
            committed: all.committed,
            aborted: all.aborted,
            failed: all.failed,
            in_doubt: all.in_doubt,
        })
    }

    fn zone_traffic(&self) -> Option<ZoneTraffic<f64>> {
        let counted =
            || (self.repeats.iter()).filter_map(|r| Some((r.zone_bytes?, r.load.seconds)));
        let seconds = counted().map(|(_, seconds)| seconds).sum();
        let rate = |part: fn(ZoneTraffic<u64>) -> u64| {
            per(
                counted().map(|(bytes, _)| part(bytes) as f64 / 1e6).sum(),
                seconds,
            )
        };
        Some(ZoneTraffic {
            from_clients: rate(|bytes| bytes.from_clients)?,
            to_clients: rate(|bytes| bytes.to_clients)?,
            between_nodes: rate(|bytes| bytes.between_nodes)?,
        })
    }

    fn footprint(&self) -> Option<Footprint> {
        let watched = || {
            self.repeats
                .iter()
                .filter_map(|r| Some((r.brokers?, &r.load)))
        };
        let usages = || watched().map(|(usage, _)| usage);
        let cpu_seconds = usages().map(|usage| usage.cpu_seconds).sum();
        let records: u64 = watched()
            .map(|(_, load)| load.completed(self.setup.acks))
            .sum();
        let gigabytes = records as f64 * f64::from(self.setup.workload.record_bytes) / 1e9;
        Some(Footprint {
            cores: per(cpu_seconds, watched().map(|(_, load)| load.seconds).sum())?,
            cpu_seconds_per_gigabyte: per(cpu_seconds, gigabytes),
            resident_bytes: usages().map(|usage| usage.resident_bytes).max()?,
            anonymous_bytes: usages().map(|usage| usage.anonymous_bytes).max()?,
            segments_rolled: usages()
                .filter_map(|u| u.segments_rolled)
                .reduce(|a, b| a + b),
            retention_ran: usages().filter_map(|usage| usage.retention_ran).max(),
        })
    }

    fn stages(&self) -> Option<StageSplit> {
        let splits = || self.repeats.iter().filter_map(|repeat| repeat.stages);
        let requests: u64 = splits().map(|split| split.requests).sum();
        let mean = |stage: fn(&StageSplit) -> f64| {
            per(
                splits()
                    .map(|split| stage(&split) * split.requests as f64)
                    .sum(),
                requests as f64,
            )
        };
        Some(StageSplit {
            requests,
            queue_us: mean(|split| split.queue_us)?,
            append_us: mean(|split| split.append_us)?,
            fsync_us: mean(|split| split.fsync_us)?,
            replication_us: mean(|split| split.replication_us)?,
            reply_us: mean(|split| split.reply_us)?,
        })
    }

    fn generator(&self) -> Generator {
        self.loads()
            .map(|load| load.generator)
            .fold(Generator::default(), Generator::join)
    }

    fn notes(&self, effective: &Setup) -> Vec<String> {
        let mut notes: Vec<String> = self.repeats.iter().flat_map(|r| r.notes.clone()).collect();
        if !self.repeats.is_empty() {
            notes.extend(
                self.failures
                    .iter()
                    .map(|why| format!("An attempt failed: {why}")),
            );
        }
        if self.met_unknown_fault() {
            notes.push(
                "A leader changed, a connection broke or a request failed, with no fault planned. \
                 The cause is unknown."
                    .into(),
            );
        }
        if *effective != self.setup {
            notes.push(format!(
                "Replication factor {} and min ISR {} were asked for; the broker reports {} and {}.",
                self.setup.replication_factor,
                self.setup.min_isr,
                effective.replication_factor,
                effective.min_isr
            ));
        }
        notes.sort();
        notes.dedup();
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(acks: Acks) -> Cell {
        let mut cell = Cell::new(Setup {
            acks,
            ..Setup::default()
        });
        for (seconds, records) in [(1.0, 1000), (3.0, 3600)] {
            let mut repeat = Repeat::from(Measurement {
                seconds,
                acked: records,
                delivered: records / 2,
                audit: Audit {
                    sent: records,
                    acked: records,
                    lost: 1,
                    ..Audit::default()
                },
                ..Measurement::default()
            });
            repeat.load.ack.record_ns(1000 * records, records);
            repeat.read_back.min_isr = Some(1);
            cell.repeats.push(repeat);
        }
        cell
    }

    #[test]
    fn repeats_are_merged_and_the_brokers_own_settings_win() {
        let summary = cell(Acks::All).summary();
        assert_eq!(
            (summary.records_per_second, summary.audit.lost),
            (1150.0, 2)
        );
        assert_eq!(summary.ack_latency_us.unwrap().p50, 3600.0);
        assert_eq!(summary.intervals.p50_us.unwrap().repeats, [1000.0, 3600.0]);
        assert_eq!(
            (summary.setup.min_isr, &*summary.promise),
            (1, "at least 1 copy in memory")
        );
    }

    #[test]
    fn acks_0_has_no_ack_latency_and_counts_what_arrived() {
        let json = serde_json::to_value(cell(Acks::Zero).summary()).unwrap();
        assert_eq!(
            (&json["acks"], &json["fault"]),
            (&"0".into(), &"none".into())
        );
        assert_eq!(json.get("ack_latency_us"), Some(&serde_json::Value::Null));
        assert_eq!(json["records_per_second"], 575.0);
    }

    #[test]
    fn without_acks_and_consumers_there_is_no_outage_to_report() {
        for (acks, consumers, is_known) in [
            (Acks::Zero, 0, false),
            (Acks::Zero, 1, true),
            (Acks::One, 0, true),
        ] {
            let mut cell = cell(acks);
            cell.setup.workload.consumers = consumers;
            assert_eq!(cell.summary().intervals.outage_ms.is_some(), is_known);
        }
    }
}
