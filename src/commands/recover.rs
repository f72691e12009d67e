//! `acklog recover`: rebuilds the controller's metadata from the brokers' copies.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use acklog_broker::settings::Settings;
use acklog_engine::{DataDir, OsDisk};
use acklog_replication::controller::install_recovered;
use acklog_replication::metadata::{BrokerCopy, BrokerId, Image};
use anyhow::{Context, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// Each other broker's log.dirs, or a copy of the cluster-metadata file in it
    #[arg(value_name = "PATH")]
    copies: Vec<PathBuf>,
    /// The server.properties of any one voter. KAFKA_* variables override it, as for `acklog broker`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting that overrides the file and the variables. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Go on without the copies of these brokers, whose disks are lost
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    without: Vec<i32>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let environment = std::env::vars_os().collect();
    let settings = Settings::load_in(&environment, args.config.as_deref(), &args.set)?;
    let (voter, voter_dir) = (settings.voter_config(), settings.voter_dir());
    let node = BrokerId(voter.id.0);
    ensure!(
        voter.voters.contains(&voter.id),
        "node {node} is not in controller.quorum.voters: give the settings of a voter"
    );
    // The lock shows that the node is stopped, and keeps it so.
    let dir = DataDir::open(Arc::new(OsDisk), settings.data_dir(), node.0)?;
    let without: Vec<_> = args.without.into_iter().map(BrokerId).collect();
    let mut copies = Vec::new();
    if !without.contains(&node) {
        copies.extend(BrokerCopy::read(&OsDisk, dir.path())?);
    }
    for path in &args.copies {
        copies.push(BrokerCopy::read(&OsDisk, path)?.with_context(|| {
            let path = path.display();
            format!("{path} is neither a broker's log.dirs nor its cluster-metadata file")
        })?);
    }
    let image = Image::recover(&copies, &without)?;
    image.cluster_id().check(voter.cluster_id)?;
    let seed = RandomState::new().hash_one(node);
    install_recovered(Arc::new(OsDisk), &voter_dir, &voter, &image, seed)?;
    println!(
        "Recovered cluster {} on voter {node}. Topics: {}, partitions: {}, brokers: {}.\n\
         Start this node first, and then the others. The other voters copy its metadata.",
        image.cluster_id(),
        image.topics().count(),
        image.partitions().count(),
        image.brokers().len(),
    );
    Ok(ExitCode::SUCCESS)
}
