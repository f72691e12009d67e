//! The `acklog` binary: arguments and printing only.

mod commands;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use commands::{
    broker, cluster, compare, completions, consume, dump, groups, lab, load, man, produce, recover,
    report, topics,
};

/// What does each durability setting cost, and what does it lose?
///
/// A replicated log that speaks Kafka's protocol, and a lab that measures it.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Measure what each durability setting costs and loses, and write a report
    Lab(Box<lab::Args>),
    /// Find the cheapest settings that survive the failures you name
    Advise(Box<lab::advise::Args>),
    /// Put load on any Kafka-protocol cluster, and audit every record
    Load(Box<load::Args>),
    /// Rebuild a run's report from its raw data
    Report(report::Args),
    /// Say whether one run is better or worse than another
    Compare(compare::Args),
    /// Run one broker or controller
    Broker(broker::Args),
    /// Run a local cluster to break by hand, or kill and start its brokers
    Cluster(cluster::Args),
    /// Create, list, describe, alter and delete topics, and elect leaders
    Topics(topics::Args),
    /// List consumer groups, show their lag, reset their offsets and delete them
    Groups(groups::Args),
    /// Write lines from standard input to a topic
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Print and verify segment files
    Dump(dump::Args),
    /// Rebuild the controller's metadata from the brokers' copies, after voters lost theirs
    Recover(recover::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages into a folder
    Man(man::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Lab(args) => lab::run(*args),
        Command::Advise(args) => lab::advise::run(*args),
        Command::Load(args) => load::run(*args),
        Command::Report(args) => report::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Broker(args) => broker::run(args),
        Command::Cluster(args) => cluster::run(args),
        Command::Topics(args) => topics::run(args),
        Command::Groups(args) => groups::run(args),
        Command::Produce(args) => produce::run(args),
        Command::Consume(args) => consume::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Recover(args) => recover::run(args),
        Command::Completions(args) => completions::run(args, Command::command()),
        Command::Man(args) => man::run(args, Command::command()),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
