//! `acklog groups`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::process::ExitCode;

use acklog_engine::Offset;
use acklog_protocol::client::{Cluster, Group, GroupOffsets, Position, Start};
use anyhow::{Context, bail, ensure};
use kafka_protocol::ResponseError;

use super::connect::{Connect, forgive_closed_pipe, parse_start};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// The group, if it is not given after the action
    #[arg(short, long, global = true, value_name = "NAME")]
    group: Option<String>,

    #[command(flatten)]
    connect: Connect,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print each group with its protocol and state (the default)
    #[command(long_flag = "list")]
    List,
    /// Show the offset, lag and owner of each partition, of one group or all
    #[command(long_flag = "describe")]
    Describe {
        /// The group
        name: Option<String>,
    },
    /// Set where a group goes on reading. Its consumers must be stopped
    #[command(long_flag = "reset-offsets")]
    Reset(Reset),
    /// Delete a group and its offsets. Its consumers must be stopped
    #[command(long_flag = "delete")]
    Delete {
        /// The group
        name: Option<String>,
    },
}

#[derive(clap::Args)]
struct Reset {
    /// The group
    name: Option<String>,
    /// beginning, end, an offset, -N for N records before the end, or a UTC time such as
    /// 2030-01-31T12:00:00Z
    #[arg(long, value_name = "WHERE", allow_negative_numbers = true, value_parser = parse_start)]
    to: Start,
    /// Only this topic; may be repeated [default: the partitions that the group has offsets for]
    #[arg(short, long, value_name = "NAME")]
    topic: Vec<String>,
    /// Only these partitions of each topic
    #[arg(short, long, value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Set the offsets. Without it, they are only shown
    #[arg(long)]
    execute: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    forgive_closed_pipe(dispatch(args, &mut io::stdout().lock()).map(|()| ExitCode::SUCCESS))
}

fn dispatch(
    Args {
        action,
        group,
        connect,
    }: Args,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let optional = |name: &Option<String>| match (name, &group) {
        (Some(name), Some(group)) if name != group => {
            bail!("two groups are named, {name:?} and {group:?}; give one")
        }
        _ => Ok(name.clone().or(group.clone())),
    };
    let required = |name| optional(name)?.context("name the group: `acklog groups ACTION NAME`");
    match &action.unwrap_or(Action::List) {
        Action::List => {
            let mut groups = connect.cluster()?.groups()?;
            groups.retain(|it| group.as_ref().is_none_or(|name| *name == it.name));
            let rows = groups
                .into_iter()
                .map(|it| [it.name, it.protocol, it.state]);
            print_table(["GROUP", "PROTOCOL", "STATE"], rows.collect(), out)?;
        }
        Action::Describe { name } => {
            let (name, mut cluster) = (optional(name)?, connect.cluster()?);
            let names = match &name {
                Some(name) => vec![name.clone()],
                None => cluster.groups()?.into_iter().map(|it| it.name).collect(),
            };
            for one in names {
                match cluster.describe_group(&one)? {
                    Some(found) => describe(&found, &mut cluster, out)?,
                    None => ensure!(name.is_none(), no_such_group(&one)),
                }
            }
        }
        Action::Reset(args) => reset(&required(&args.name)?, args, &mut connect.cluster()?, out)?,
        Action::Delete { name } => {
            let name = required(name)?;
            let outcome = connect.cluster()?.delete_group(&name);
            match outcome.as_ref().err().and_then(|error| error.kind()) {
                Some(ResponseError::NonEmptyGroup) => bail!(has_members(&name)),
                Some(ResponseError::GroupIdNotFound) => bail!(no_such_group(&name)),
                _ => outcome?,
            }
            writeln!(out, "Deleted group {}.", printable(&name))?;
        }
    }
    Ok(())
}

fn describe(group: &Group, cluster: &mut Cluster, out: &mut impl Write) -> anyhow::Result<()> {
    let offsets = cluster.committed_offsets(&group.name)?;
    let owners = (group.members.iter())
        .flat_map(|member| member.assigned.iter().map(move |it| (it, member)));
    let owners = BTreeMap::from_iter(owners);
    let or_dash = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
    let (mut rows, mut total_lag) = (Vec::new(), 0);
    for partition @ (topic, index) in
        BTreeSet::from_iter(offsets.keys().chain(owners.keys().copied()))
    {
        let end = match cluster.offset(topic, *index, Position::Latest) {
            // A member keeps a deleted topic until its next rebalance.
            Err(error) if error.kind() == Some(ResponseError::UnknownTopicOrPartition) => continue,
            end => end?,
        };
        let (offset, owner) = (offsets.get(partition), owners.get(partition));
        let lag = offset.map(|&offset| (end - offset).max(0));
        total_lag += lag.unwrap_or(0);
        rows.push([
            topic.clone(),
            index.to_string(),
            or_dash(offset.map(Offset::to_string)),
            end.to_string(),
            or_dash(lag.map(|lag| lag.to_string())),
            or_dash(owner.map(|it| it.id.clone())),
            or_dash(owner.map(|it| it.host.trim_start_matches('/').to_owned())),
        ]);
    }
    let Group {
        protocol,
        state,
        members,
        ..
    } = group;
    let name = printable(&group.name);
    writeln!(
        out,
        "Group: {name}\tProtocol: {protocol}\tState: {state}\tMembers: {}\tLag: {total_lag}",
        members.len()
    )?;
    if !rows.is_empty() {
        print_table(
            [
                "TOPIC",
                "PARTITION",
                "OFFSET",
                "END",
                "LAG",
                "MEMBER",
                "HOST",
            ],
            rows,
            out,
        )?;
    }
    Ok(())
}

fn reset(
    name: &str,
    args: &Reset,
    cluster: &mut Cluster,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    ensure!(
        cluster
            .describe_group(name)?
            .is_none_or(|group| group.members.is_empty()),
        has_members(name)
    );
    let old = cluster.committed_offsets(name)?;
    let mut partitions = Vec::from_iter(old.keys().filter(|_| args.topic.is_empty()).cloned());
    for topic in &args.topic {
        let all = cluster
            .topic(topic)?
            .partitions
            .iter()
            .map(|it| it.index)
            .collect();
        let indexes = if args.partition.is_empty() {
            &all
        } else {
            &args.partition
        };
        partitions.extend(indexes.iter().map(|&index| (topic.clone(), index)));
    }
    ensure!(
        !partitions.is_empty(),
        "group {name:?} has no offsets; name the topics with --topic"
    );
    let mut new = GroupOffsets::new();
    for (topic, index) in partitions {
        let mut at = |position| cluster.offset(&topic, index, position);
        let offset = match args.to {
            Start::At(position) => at(position)?,
            Start::Last(count) => {
                (at(Position::Latest)? - i64::from(count)).max(at(Position::Earliest)?)
            }
            Start::Offset(offset) => {
                let (start, end) = (at(Position::Earliest)?, at(Position::Latest)?);
                ensure!(
                    (start..=end).contains(&offset),
                    "offset {offset} is outside partition {index} of topic {topic:?}, which runs from {start} to {end}"
                );
                offset
            }
            _ => bail!("a group cannot be reset to {:?}", args.to),
        };
        new.insert((topic, index), offset);
    }
    if args.execute {
        cluster.set_offsets(name, &new)?;
    }
    let rows = new.iter().map(|(partition @ (topic, index), offset)| {
        let before = old.get(partition).map_or("-".to_owned(), Offset::to_string);
        [topic.clone(), index.to_string(), before, offset.to_string()]
    });
    print_table(
        ["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"],
        rows.collect(),
        out,
    )?;
    if !args.execute {
        eprintln!("note: nothing was changed; add --execute to set these offsets");
    }
    Ok(())
}

fn has_members(name: &str) -> String {
    format!("group {name:?} has members; stop its consumers first")
}

fn no_such_group(name: &str) -> String {
    format!("there is no group {name:?}; see `acklog groups list`")
}

/// Clients choose the names of groups and members, which must not steer the terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

fn print_table<const N: usize>(
    header: [&str; N],
    rows: Vec<[String; N]>,
    out: &mut impl Write,
) -> io::Result<()> {
    let rows = rows
        .iter()
        .map(|row| row.each_ref().map(|cell| printable(cell)));
    let rows: Vec<_> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter()
            .map(|row| row[at].chars().count())
            .max()
            .unwrap_or(0)
    });
    for row in rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}
