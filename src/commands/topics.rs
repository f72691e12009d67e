//! `acklog topics`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use acklog_protocol::client::{Election, NewTopic, Setting, SettingSource, Topic};
use anyhow::{Context, bail, ensure};
use kafka_protocol::ResponseError;

use super::connect::{Connect, forgive_closed_pipe, parse_pair};

const NOTES: &str = "\
    Each action may also be written as in kafka-topics: `--describe --topic NAME`.";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// The topic, if it is not given after the action
    #[arg(short, long, global = true, value_name = "NAME")]
    topic: Option<String>,

    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    #[command(long_flag = "create")]
    Create(Create),
    /// Print the topics' names (the default)
    #[command(long_flag = "list")]
    List {
        /// Include the cluster's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show the leader and replicas of each partition, of one topic or all
    #[command(long_flag = "describe")]
    Describe {
        /// The topic
        name: Option<String>,
        /// Also list every setting, with where its value comes from
        #[arg(long)]
        settings: bool,
    },
    /// Change a topic's settings, or add partitions
    #[command(long_flag = "alter")]
    Alter(Alter),
    /// Delete a topic and its records
    #[command(long_flag = "delete")]
    Delete {
        /// The topic
        name: Option<String>,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
    /// Give partitions back to their preferred leaders, in one topic or all
    #[command(long_flag = "elect")]
    Elect(Elect),
}

#[derive(clap::Args)]
struct Create {
    /// The topic
    name: Option<String>,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Copies of each partition [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Each partition's brokers, preferred leader first, such as 1:2:3,2:3:1
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = parse_replicas, conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Vec<Vec<i32>>,
    #[command(flatten)]
    settings: Settings,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
struct Alter {
    /// The topic
    name: Option<String>,
    /// The new total; keys will then map to other partitions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    #[command(flatten)]
    settings: Settings,
    /// Return a setting to its default; may be repeated
    #[arg(long, alias = "unset", value_name = "NAME")]
    delete_config: Vec<String>,
}

#[derive(clap::Args)]
struct Settings {
    /// A topic setting, such as flush.messages=1; may be repeated
    #[arg(long, alias = "set", value_name = "NAME=VALUE", value_parser = parse_pair)]
    config: Vec<(String, String)>,
    /// Short for --config min.insync.replicas=N
    #[arg(long, value_name = "N")]
    min_isr: Option<u16>,
}

#[derive(clap::Args)]
struct Elect {
    /// The topic
    name: Option<String>,
    /// Only these partitions of the topic
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<i32>,
    /// Instead, give leaderless partitions to any live replica. This can lose acknowledged records
    #[arg(long)]
    unclean: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    forgive_closed_pipe(dispatch(args, &mut io::stdout().lock()))
}

fn dispatch(
    Args {
        action,
        topic,
        connect,
    }: Args,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    let optional = |name: &Option<String>| match (name, &topic) {
        (Some(name), Some(topic)) if name != topic => {
            bail!("two topics are named, {name:?} and {topic:?}; give one")
        }
        _ => Ok(name.clone().or(topic.clone())),
    };
    let required = |name| optional(name)?.context("name the topic: `acklog topics ACTION NAME`");
    match &action.unwrap_or(Action::List { internal: false }) {
        Action::Create(args) => create(&required(&args.name)?, args, &connect, out)?,
        Action::List { internal } => {
            for found in connect.cluster()?.metadata()?.topics {
                if topic
                    .as_ref()
                    .map_or(*internal || !found.is_internal, |name| *name == found.name)
                {
                    writeln!(out, "{}", found.name)?;
                }
            }
        }
        Action::Describe { name, settings } => {
            let name = optional(name)?;
            let mut cluster = connect.cluster()?;
            let names = match name {
                Some(name) => vec![name],
                None => cluster
                    .metadata()?
                    .topics
                    .into_iter()
                    .filter(|t| !t.is_internal)
                    .map(|t| t.name)
                    .collect(),
            };
            for name in names {
                describe(
                    &cluster.describe_topic(&name)?,
                    &cluster.topic_settings(&name)?,
                    *settings,
                    out,
                )?;
            }
        }
        Action::Alter(args) => alter(&required(&args.name)?, args, &connect, out)?,
        Action::Delete { name, if_exists } => {
            let name = required(name)?;
            match connect.cluster()?.delete_topic(&name) {
                Err(error)
                    if *if_exists
                        && error.kind() == Some(ResponseError::UnknownTopicOrPartition) => {}
                outcome => outcome.map(|()| writeln!(out, "Deleted topic {name}."))??,
            }
        }
        Action::Elect(args) => return elect(optional(&args.name)?, args, &connect, out),
    }
    Ok(ExitCode::SUCCESS)
}

fn create(
    name: &str,
    args: &Create,
    connect: &Connect,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut topic = NewTopic::new(name)
        .partitions(args.partitions.unwrap_or(-1))
        .replication_factor(args.replication_factor.unwrap_or(-1));
    for replicas in &args.replica_assignment {
        topic = topic.assign(replicas);
    }
    for (setting, value) in args.settings.pairs()? {
        topic = topic.config(&setting, value);
    }
    let mut cluster = connect.cluster()?;
    match cluster.create_topic(&topic) {
        Err(error)
            if args.if_not_exists && error.kind() == Some(ResponseError::TopicAlreadyExists) =>
        {
            return Ok(());
        }
        outcome => outcome?,
    }
    let topic = cluster.wait_for_topic(name, connect.timeout(), |_| true)?;
    let min_isr = cluster.min_isr(name)?;
    let (partitions, replicas) = (topic.partitions.len(), topic.replication_factor());
    writeln!(
        out,
        "Created topic {name} (partitions {partitions}, replication factor {replicas}, min.insync.replicas {min_isr})."
    )?;
    warn_of_shortfall(&topic, min_isr);
    Ok(())
}

fn alter(name: &str, args: &Alter, connect: &Connect, out: &mut impl Write) -> anyhow::Result<()> {
    let pairs = args.settings.pairs()?;
    let sets = pairs
        .iter()
        .map(|(setting, value)| (setting.as_str(), Some(value.as_str())));
    let changes: Vec<_> = sets
        .chain(
            args.delete_config
                .iter()
                .map(|setting| (setting.as_str(), None)),
        )
        .collect();
    ensure!(
        !changes.is_empty() || args.partitions.is_some(),
        "nothing to alter; give --config, --min-isr, --delete-config or --partitions"
    );
    let mut cluster = connect.cluster()?;
    if !changes.is_empty() {
        cluster.alter_topic_settings(name, &changes)?;
        writeln!(out, "Changed the settings of topic {name}.")?;
    }
    if let Some(total) = args.partitions {
        cluster.grow_topic(name, total)?;
        writeln!(out, "Topic {name} now has {total} partitions.")?;
    }
    if let Some(min_isr) = pairs.get(MIN_ISR).and_then(|value| value.parse().ok()) {
        warn_of_shortfall(&cluster.describe_topic(name)?, min_isr);
    }
    Ok(())
}

/// Prints as kafka-topics does, so that scripts written for it go on working.
fn describe(
    topic: &Topic,
    settings: &BTreeMap<String, Setting>,
    all_settings: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    let name = &topic.name;
    let value = |setting: &Setting| setting.value.clone().unwrap_or_default();
    let changed = settings
        .iter()
        .filter(|(name, setting)| setting.source != SettingSource::Default || *name == MIN_ISR);
    let changed: Vec<_> = changed
        .map(|(name, setting)| format!("{name}={}", value(setting)))
        .collect();
    writeln!(
        out,
        "Topic: {name}\tTopicId: {}\tPartitionCount: {}\tReplicationFactor: {}\tConfigs: {}",
        topic.id_text(),
        topic.partitions.len(),
        topic.replication_factor(),
        changed.join(","),
    )?;
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    for partition in &topic.partitions {
        let moving = match (list(&partition.adding), list(&partition.removing)) {
            (adding, removing) if adding.is_empty() && removing.is_empty() => String::new(),
            (adding, removing) => {
                format!("\tAdding Replicas: {adding}\tRemoving Replicas: {removing}")
            }
        };
        writeln!(
            out,
            "\tTopic: {name}\tPartition: {}\tLeader: {}\tReplicas: {}\tIsr: {}{moving}\tElr: {}\tLastKnownElr: {}",
            partition.index,
            partition
                .leader
                .map_or("none".to_owned(), |id| id.to_string()),
            list(&partition.replicas),
            list(&partition.isr),
            partition.elr.as_deref().map_or("N/A".to_owned(), list),
            partition
                .last_known_elr
                .as_deref()
                .map_or("N/A".to_owned(), list),
        )?;
    }
    for (name, setting) in settings.iter().filter(|_| all_settings) {
        let source = match setting.source {
            SettingSource::Topic => "set on the topic",
            SettingSource::Cluster => "set on the cluster",
            SettingSource::Broker | SettingSource::Static => "set on the broker",
            SettingSource::Default => "default",
            _ => "from elsewhere",
        };
        writeln!(out, "\t{name}={}\t({source})", value(setting))?;
    }
    let min_isr = settings
        .get(MIN_ISR)
        .and_then(|setting| value(setting).parse().ok());
    warn_of_shortfall(topic, min_isr.unwrap_or(1));
    Ok(())
}

fn elect(
    name: Option<String>,
    args: &Elect,
    connect: &Connect,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    ensure!(
        name.is_some() || args.partition.is_empty(),
        "--partition needs a topic's name"
    );
    ensure!(
        name.is_some() || !args.unclean,
        "an unclean election can lose acknowledged records; name the topic"
    );
    let mut cluster = connect.cluster()?;
    let partitions = match &name {
        Some(name) if args.partition.is_empty() => cluster
            .topic(name)?
            .partitions
            .iter()
            .map(|p| p.index)
            .collect(),
        _ => args.partition.clone(),
    };
    let election = if args.unclean {
        Election::Unclean
    } else {
        Election::Preferred
    };
    let mut outcomes =
        cluster.elect_leaders(election, name.as_deref().map(|name| (name, &*partitions)))?;
    outcomes.retain(|outcome| !matches!(&outcome.result, Err(error) if error.kind() == Some(ResponseError::ElectionNotNeeded)));
    if outcomes.is_empty() {
        let already = if args.unclean {
            "a leader"
        } else {
            "its preferred leader"
        };
        writeln!(out, "No election is needed: every partition has {already}.")?;
    }
    let mut code = ExitCode::SUCCESS;
    for outcome in outcomes {
        match outcome.result {
            Ok(()) => writeln!(
                out,
                "Elected a leader for partition {} of topic {}.",
                outcome.partition, outcome.topic
            )?,
            Err(error) => {
                eprintln!("error: {error}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

const MIN_ISR: &str = "min.insync.replicas";

impl Settings {
    fn pairs(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let min_isr = self
            .min_isr
            .map(|count| (MIN_ISR.to_owned(), count.to_string()));
        let mut pairs = BTreeMap::new();
        for (name, value) in self.config.iter().chain(&min_isr) {
            if let Some(earlier) = pairs.insert(name.clone(), value.trim().to_owned()) {
                ensure!(
                    earlier == value.trim(),
                    "{name} is given twice, as {earlier} and as {value}"
                );
            }
        }
        Ok(pairs)
    }
}

/// Says what the topic cannot do now, with one line for all partitions that share a cause.
fn warn_of_shortfall(topic: &Topic, min_isr: usize) {
    let mut causes: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for partition in &topic.partitions {
        if let Some(diagnosis) = partition.diagnose(min_isr) {
            causes
                .entry(diagnosis)
                .or_default()
                .push(partition.index.to_string());
        }
    }
    for (diagnosis, partitions) in causes {
        eprintln!(
            "warning: topic {}, partition {}: {diagnosis}",
            topic.name,
            partitions.join(",")
        );
    }
}

fn parse_replicas(text: &str) -> Result<Vec<i32>, &'static str> {
    let ids = text.split(':').map(|id| id.trim().parse());
    ids.collect::<Result<_, _>>().map_err(
        |_| "write broker ids, with colons within a partition and commas between partitions",
    )
}
