//! The flags of `acklog load`, and the workload that they make.

use std::path::PathBuf;
use std::time::Duration;

use acklog_loadgen::load::{ClientSettings, Workload};
use acklog_loadgen::results::Fsync;

use crate::commands::connect::parse_pair;
use crate::commands::limits;

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster, or several with commas between [default: bootstrap.servers of --command-config]
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        required_unless_present = "command_config"
    )]
    pub bootstrap_server: Option<String>,
    /// A Kafka client's properties file: its TLS, SASL, producer and consumer settings
    #[arg(long, value_name = "FILE")]
    pub command_config: Option<PathBuf>,
    /// The topic, or several with commas between. A missing one is made
    #[arg(long, required = true, value_delimiter = ',')]
    pub topic: Vec<String>,
    /// Print the result as one cell of results.json
    #[arg(long)]
    pub json: bool,
    /// Write a report and the raw data to this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a run that is already in that folder
    #[arg(long, requires = "out")]
    pub force: bool,
    /// Pin the generator to these processors, such as 2,3
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub cpus: Vec<usize>,
    /// How often to measure, which gives each figure its uncertainty
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub repeats: u32,
    #[command(flatten)]
    flags: WorkloadFlags,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    pub limits: limits::Args,
    #[command(flatten)]
    pub new_topic: TopicArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A topic that is missing")]
pub struct TopicArgs {
    /// [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// [default: 3, or as many as there are brokers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// [default: 2 from three replicas on, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub min_isr: Option<u16>,
    /// never, always, an interval such as 100ms, or a count such as 1000records [default: the broker's]
    #[arg(long, value_name = "WHEN")]
    pub fsync: Option<Fsync>,
    /// Any other topic setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub config: Vec<(String, String)>,
}

/// Each flag is the workload's key of the same name. Its default depends on the client's profile.
macro_rules! workload_flags {
    ($($heading:literal { $(#[doc = $help:literal] $key:ident $value:literal $(bare $bare:literal)?,)* })*) => {
        #[derive(clap::Args)]
        struct WorkloadFlags {$($(
            #[doc = $help]
            #[arg(long, value_name = $value, allow_negative_numbers = true, help_heading = $heading,
                value_parser = |text: &str| Workload::default().set(stringify!($key), text).map(|()| text.to_owned())
                $(, num_args = 0..=1, default_missing_value = $bare)?)]
            $key: Option<String>,
        )*)*}

        impl WorkloadFlags {
            fn get(&self, key: &str) -> Option<&str> {
                match key {
                    $($(stringify!($key) => self.$key.as_deref(),)*)*
                    _ => None,
                }
            }
        }
    };
}

workload_flags! {
    "Workload" {
        /// 0, 1 or all [default: all]
        acks "ACKS",
        /// Records a second over all producers, max (flat out) or serial (one in flight) [default: 1000]
        rate "RATE",
        /// How long to measure [default: 10s]
        duration "TIME",
        /// How long to run before measuring [default: 1s]
        warmup "TIME",
        /// uniform or poisson [default: uniform]
        arrivals "KIND",
        /// Bytes in each record's value, from 24 [default: 1024]
        record_size "SIZE",
        /// The share of each value that is random; the rest compresses [default: 100]
        random_percent "N",
        /// How many different values there are [default: none repeats within a batch]
        payloads "N",
        /// none, round-robin or random [default: none]
        keys "KEYS",
        /// Producers for each topic [default: 1]
        producers "N",
        /// Consumers for each subscription; with 0, only the audit reads [default: 1]
        consumers "N",
        /// Sets of consumers that each read every record [default: 1]
        subscriptions "N",
        /// Make each subscription a consumer group that commits, with an id that begins with NAME
        group "NAME" bare "acklog",
        /// How often a group commits; 0s commits after every read [default: 5s]
        commit_interval "TIME",
        /// Pause the consumers until this much has piled up, then time their catching up
        backlog "SIZE",
        /// Event loops [default: one for every two processors, up to 8]
        threads "N",
    }
    "Client (the defaults are those without a profile)" {
        /// java, librdkafka, franz-go or kafka-go: take that client's defaults, and fail over as it does
        client_profile "CLIENT",
        /// none, gzip, snappy, lz4 or zstd [default: none]
        compression "CODEC",
        /// The most in one partition's batch; 0 gives each record its own [default: 16KiB]
        batch_size "SIZE",
        /// How long a record may wait for others to share its batch [default: 0s]
        linger "TIME",
        /// Unanswered requests on each connection [default: 5]
        in_flight "N",
        /// A producer's buffer, which it keeps full when flat out [default: none]
        buffer_size "SIZE",
        /// How often a failed batch is sent again [default: until the delivery timeout]
        retries "N",
        /// Number the batches, so that a retry is not stored twice; needs acks=all [default: off]
        idempotence "on|off" bare "on",
        /// Write in transactions of so many records (100records) or so long (10ms), and read only what is committed
        transaction "SIZE",
        /// Abort one transaction in so many, and check that no consumer gets its records
        abort_every "N",
        /// The consumers' client.rack, which lets them read from a follower there
        client_rack "RACK",
        /// The most that a consumer asks of one partition at a time [default: 1MiB]
        fetch_size "SIZE",
        /// The pause before a retry [default: 10ms]
        retry_backoff "TIME",
        /// How long a request may go unanswered [default: 10s]
        request_timeout "TIME",
        /// How long after its first attempt a batch is still retried [default: 2m]
        delivery_timeout "TIME",
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The run")]
struct RunFlags {
    /// Of payloads, keys and Poisson arrivals
    #[arg(long, value_name = "N", default_value_t = Workload::default().seed)]
    seed: u64,
    /// How long after the measurement due records are still sent
    #[arg(long, value_name = "TIME", default_value_t = Workload::default().grace.into())]
    grace: humantime::Duration,
    /// End early if every write is refused for this long from the start; 0s never does
    #[arg(long, value_name = "TIME", default_value_t = Workload::default().give_up_after.into())]
    give_up_after: humantime::Duration,
    /// How long the audit waits for a partition that yields nothing
    #[arg(long, value_name = "TIME", default_value_t = Workload::default().drain_timeout.into())]
    drain_timeout: humantime::Duration,
}

impl Args {
    /// A flag goes before a setting of the client's file, and that before the profile.
    pub fn workload(&self, client: &mut ClientSettings) -> anyhow::Result<Workload> {
        let mut workload = Workload {
            seed: self.run.seed,
            grace: Duration::from(self.run.grace),
            give_up_after: Duration::from(self.run.give_up_after),
            drain_timeout: Duration::from(self.run.drain_timeout),
            ..Workload::default()
        };
        client.yield_to(|key| self.flags.get(key).is_some());
        for key in Workload::keys() {
            let setting = client.applied.iter().find(|setting| setting.key == key);
            if let Some(text) = (self.flags.get(key)).or(setting.map(|it| it.value.as_str())) {
                workload.set(key, text).map_err(anyhow::Error::msg)?;
            }
        }
        workload.validate()?;
        Ok(workload)
    }
}
