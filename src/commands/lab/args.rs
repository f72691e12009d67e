//! The flags of `acklog lab`, and the plan that they make.

use std::path::PathBuf;

use acklog_loadgen::lab::{self, Matrix, Plan, omb};
use anyhow::{bail, ensure};

use super::place::Place;
use crate::commands::limits;

#[derive(clap::Args)]
#[command(after_help = "\
Flags under Cells and Workload take lists, such as --acks 1,all. Every combination is a cell.
Without a plan: one table of what six settings cost and lose, in under two minutes.
--acks, --min-isr, --fsync and --fault choose from the full matrix instead (see --matrix).
Flags replace a plan's own values.")]
pub struct Args {
    /// A TOML plan, or OpenMessaging Benchmark workload and driver YAML files
    #[arg(value_name = "PLAN")]
    plans: Vec<PathBuf>,
    /// Run acks 0,1,all x min ISR 1,2,3 x fsync never,always, and acks=all with followers down
    #[arg(long, conflicts_with = "plans")]
    matrix: bool,
    /// The same cells, once each and briefly
    #[arg(long)]
    quick: bool,
    /// List the cells, the time and the disk needed, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub place: Place,
    /// Go on with the interrupted run in DIR, or in --out
    #[arg(long, value_name = "DIR", num_args = 0..=1, conflicts_with = "overwrite")]
    pub resume: Option<Option<PathBuf>>,
    /// How often each cell is measured, interleaved [default: 28 slices, or 3 in the matrix; faults once]
    #[arg(long, value_name = "N")]
    repeats: Option<u32>,
    /// Of payloads, the order of cells and the timing of faults [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Let cells that differ only in durability settings meet each fault together, as in the table
    #[arg(long)]
    share_faults: bool,
    #[command(flatten)]
    pub limits: limits::Args,

    #[command(flatten)]
    cells: CellFlags,

    /// Retention keeps the brokers' logs near this size [default: 6GiB, or half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = lab::parse_size, help_heading = "Cluster")]
    disk_budget: Option<u64>,
    /// How many brokers to start [default: 3, or the highest replication factor]
    #[arg(long, value_name = "N", help_heading = "Cluster")]
    brokers: Option<usize>,
    /// Pin the brokers and the controller to these CPUs
    #[arg(
        long,
        value_name = "CPUS",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    broker_cpus: Vec<usize>,
    /// Pin the load generator to these CPUs
    #[arg(
        long,
        value_name = "CPUS",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    generator_cpus: Vec<usize>,
    /// ssh's configuration for a plan's hosts [default: your own]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub ssh_config: Option<PathBuf>,
    /// Serve another machine's lab on standard input and output
    #[arg(long, hide = true)]
    pub agent: bool,
    /// Measure this existing cluster, touching only topics that the lab makes
    #[arg(long, value_name = "HOST:PORT", help_heading = "Cluster",
        conflicts_with_all = ["target", "dir", "disk_budget", "brokers", "set", "broker_cpus"])]
    pub bootstrap_server: Option<String>,
    /// A Kafka client's properties file: its producer and consumer settings, and TLS and SASL for that cluster
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub command_config: Option<PathBuf>,

    /// Driver files, which may also be given among the plans
    #[arg(
        long,
        value_name = "YAML",
        value_delimiter = ',',
        help_heading = "OpenMessaging Benchmark"
    )]
    drivers: Vec<PathBuf>,
    /// Multiply the workloads' rates by this
    #[arg(long, value_name = "FACTOR", help_heading = "OpenMessaging Benchmark")]
    scale_rate: Option<f64>,
    /// Multiply the workloads' durations by this
    #[arg(long, value_name = "FACTOR", help_heading = "OpenMessaging Benchmark")]
    scale_duration: Option<f64>,
}

/// Each flag is the plan key of the same name, and is read as that key is.
macro_rules! cell_flags {
    ($($heading:literal { $(#[doc = $help:literal] $key:ident $value:literal $(bare $bare:literal)?,)* })*) => {
        #[derive(clap::Args)]
        struct CellFlags {$($(
            #[doc = $help]
            #[arg(long, value_name = $value, value_delimiter = ',', allow_negative_numbers = true,
                help_heading = $heading $(, num_args = 0..=1, default_missing_value = $bare)?)]
            $key: Vec<String>,
        )*)*}

        impl CellFlags {
            fn matrix(&self) -> Matrix {
                let mut matrix = Matrix::default();
                $($(if !self.$key.is_empty() {
                    matrix.vary(stringify!($key), &self.$key);
                })*)*
                matrix
            }
        }
    };
}

cell_flags! {
    "Cells" {
        /// acklog, kafka [default: acklog]
        target "TARGET",
        /// 0, 1, all
        acks "ACKS",
        /// The topic's min.insync.replicas
        min_isr "N",
        /// isr, or on acklog min-isr, which waits only for the fastest replicas [default: isr]
        commit_rule "RULE",
        /// Copies of each partition [default: 3]
        replication_factor "N",
        /// never, always, an interval such as 100ms, or a count such as 1000records
        fsync "POLICY",
        /// none, kill-leader, kill-follower, kill-two-followers, freeze-follower, slow-follower, isolate-leader, rolling-restart, power-cut-leader, power-cut-all, lose-leader-disk, shrink-isr-then-lose-leader, stale-replica-returns, drop-acks, shrink-isr, one-follower-down, two-followers-down; or steps such as stop:follower+settle+power-cut:leader
        fault "FAULT",
        /// How many leaders kill-leader kills [default: 3]
        kills "N",
        /// The topic's unclean.leader.election.enable [default: false]
        unclean_election "BOOL" bare "true",
        /// An idempotent producer, which needs acks=all [default: false]
        idempotence "BOOL" bare "true",
        /// Records such as 100records, or a time such as 10ms, in each transaction [default: none]
        transaction "SIZE",
        /// Each producer aborts one transaction in so many [default: none]
        abort_every "N",
        /// Added to each direction between brokers, such as 1ms [default: 0]
        delay "TIME",
        /// Spread brokers, controllers and leaders over this many zones, from 3 [default: none]
        zones "N",
        /// Added to a round trip between zones, such as 1ms [default: 0]
        zone_rtt "TIME",
        /// With zones: consumers read from the replica in their own zone [default: false]
        follower_fetch "BOOL" bare "true",
        /// Records a second such as 50k, max, serial, or p99=10ms for the highest rate that holds it
        rate "RATE",
        /// Of each measurement; under a fault, the least
        duration "TIME",
        /// Load before each measurement
        warmup "TIME",
    }
    "Workload" {
        /// java, librdkafka, franz-go, kafka-go: take that client's defaults, and fail over as it does [default: none]
        client_profile "CLIENT",
        /// Of a record's value [default: 1KiB]
        record_size "SIZE",
        /// The share of each value that does not compress [default: 100]
        random_percent "N",
        /// none, round-robin, random [default: none]
        keys "KEYS",
        /// none, gzip, snappy, lz4, zstd [default: none]
        compression "CODEC",
        /// uniform, poisson [default: uniform]
        arrivals "KIND",
        /// Topics in each cell [default: 1]
        topics "N",
        /// Of each topic [default: 1]
        partitions "N",
        /// For each topic [default: 1]
        producers "N",
        /// Readers of each topic that each get every record [default: 1]
        subscriptions "N",
        /// For each subscription [default: 1]
        consumers "N",
        /// Consumers join groups whose ids begin with this, and commit [default: none]
        group "NAME" bare "acklog",
        /// The most in one batch; 0 sends one record in each [default: 16KiB]
        batch_size "SIZE",
        /// How long a record waits for others to share its batch [default: 0]
        linger "TIME",
        /// Unanswered requests on one connection [default: 5]
        in_flight "N",
        /// How often a batch is sent again [default: unlimited]
        retries "N",
        /// Consumers pause until this much has piled up [default: 0]
        backlog "SIZE",
        /// The load generator's event loops [default: by the number of CPUs]
        threads "N",
    }
}

impl Args {
    /// Whether anything says which cells to run.
    pub fn names_cells(&self) -> bool {
        self.quick || self.matrix || !self.plans.is_empty() || !self.cells.matrix().is_empty()
    }

    /// The plan of the files or the standard one, or else `saved`, with the flags put over it.
    pub fn plan(&self, saved: Option<Plan>) -> anyhow::Result<Plan> {
        let mut flags = self.cells.matrix();
        if self.bootstrap_server.is_some() {
            flags.set("target", "external");
        }
        let mut plan = match (saved, self.read_files()?) {
            (Some(saved), _) => saved,
            (None, None) if self.matrix => Plan::full_matrix(&flags, self.quick),
            (None, None) => Plan::standard(&flags, self.quick),
            (None, Some(mut plan)) => {
                if self.quick {
                    plan.shorten();
                }
                plan.override_with(&flags);
                plan
            }
        };
        let copies = self
            .cells
            .replication_factor
            .iter()
            .filter_map(|text| text.parse().ok());
        plan.brokers = self
            .brokers
            .unwrap_or(copies.fold(plan.brokers, usize::max));
        if let Some(repeats) = self.repeats {
            plan.repeat_all(repeats);
        }
        plan.share_faults |= self.share_faults;
        plan.seed = self.seed.unwrap_or(plan.seed);
        plan.disk_budget = self.disk_budget.or(plan.disk_budget);
        for (flag, cpus) in [
            (&self.broker_cpus, &mut plan.broker_cpus),
            (&self.generator_cpus, &mut plan.generator_cpus),
        ] {
            if !flag.is_empty() {
                cpus.clone_from(flag);
            }
        }
        self.place.adjust(&mut plan);
        Ok(plan)
    }

    fn read_files(&self) -> anyhow::Result<Option<Plan>> {
        let is_yaml = |path: &PathBuf| {
            path.extension().is_some_and(|end| {
                end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml")
            })
        };
        if self.plans.iter().any(is_yaml) {
            ensure!(
                self.plans.iter().all(is_yaml),
                "give either one TOML plan or YAML files, not both"
            );
            let scale = omb::Scale {
                rate: self.scale_rate.unwrap_or(1.0),
                duration: self.scale_duration.unwrap_or(1.0),
            };
            return Ok(Some(omb::import(
                &[&self.plans[..], &self.drivers].concat(),
                scale,
            )?));
        }
        ensure!(
            self.drivers.is_empty() && self.scale_rate.is_none() && self.scale_duration.is_none(),
            "--drivers, --scale-rate and --scale-duration need an OpenMessaging Benchmark workload file; \
             otherwise use --rate and --duration"
        );
        match &self.plans[..] {
            [] => Ok(None),
            [path] => Ok(Some(Plan::load(path)?)),
            [_, second, ..] => bail!(
                "{} would be a second plan, and a run has one; write lists with commas and no spaces, as in --acks 1,all",
                second.display()
            ),
        }
    }
}
