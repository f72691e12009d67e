//! `acklog consume`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use acklog_protocol::batch::Record;
use acklog_protocol::client::{Consumer, Event, IsolationLevel, Start};
use anyhow::anyhow;
use serde_json::{Value, json};

use super::connect::{BAD_FILE, Connect, forgive_closed_pipe, parse_separator, parse_start};

const NOTES: &str = "\
    Prints one record a line and then waits for more, across changes of leader. It joins no \
    consumer group and commits nothing.";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Args {
    /// The topic
    #[arg(short, long)]
    topic: String,

    /// Read only these partitions [default: all]
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,

    /// Where to start in each partition: beginning, end, an offset, -N for the last N records,
    /// or a UTC time such as 2030-01-31T12:00:00Z
    #[arg(short = 'o', long, alias = "offset", default_value = "beginning", allow_negative_numbers = true, value_parser = parse_start)]
    from: Start,

    /// The default, as Kafka's console consumer spells it
    #[arg(long, hide = true, conflicts_with = "from")]
    from_beginning: bool,

    /// read_committed leaves out aborted transactions, and waits at an open one [default:
    /// isolation.level of --command-config, or read_uncommitted]
    #[arg(long, value_name = "LEVEL")]
    isolation_level: Option<IsolationLevel>,

    /// Stop at what is now the end, instead of waiting for more
    #[arg(short, long)]
    exit: bool,

    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    max_messages: Option<u64>,

    /// Stop when no record has come for this long
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    idle_timeout: Option<Duration>,

    /// Print each record as KEY, this separator, VALUE
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// Print this for a null key or value [default: nothing]
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,

    /// Print each record as JSON, with its partition, offset, timestamp and headers; bytes that
    /// are not UTF-8 appear as {"hex": "..."}
    #[arg(long, conflicts_with_all = ["key_separator", "null_marker"])]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    forgive_closed_pipe(print_records(&args))
}

fn print_records(args: &Args) -> anyhow::Result<ExitCode> {
    let mut file = args.connect.config_file()?;
    let isolation_level = match (args.isolation_level, file.take(&["isolation.level"])) {
        (None, Some(text)) => text
            .parse()
            .map_err(|why| anyhow!("{BAD_FILE}: isolation.level: {why}"))?,
        (flag, _) => flag.unwrap_or_default(),
    };
    let mut consumer = Consumer::new(
        args.connect.cluster_to_read(file, isolation_level)?,
        &args.topic,
        &args.partition,
        args.from,
    )?;
    if args.exit {
        consumer.stop_at_end()?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut left = args.max_messages.unwrap_or(u64::MAX);
    let mut last_record = Instant::now();
    while left > 0 && !consumer.is_done() && !reader_has_gone() {
        let left_before = left;
        let mut printed = Ok(());
        let polled = consumer.poll(&mut |event| match event {
            Event::Record { partition, record } if left > 0 && printed.is_ok() => {
                left -= 1;
                printed = print_record(args, partition, record, &mut out);
            }
            Event::Record { .. } => {}
            Event::Expired { partition, from, to } => {
                eprintln!("warning: partition {partition}: offsets {from} to {} were deleted before they were read", to - 1);
            }
            Event::Truncated { partition, from, to } => eprintln!(
                "warning: partition {partition}: the new leader has lost offsets {from} to {}, which were printed; going on from {from}",
                to - 1
            ),
        });
        printed?;
        out.flush()?;
        polled?;
        if left < left_before {
            last_record = Instant::now();
        } else if args
            .idle_timeout
            .is_some_and(|limit| last_record.elapsed() >= limit)
        {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// On an idle topic nothing is written, so no failed write would tell that `head` has exited.
fn reader_has_gone() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

fn print_record(
    args: &Args,
    partition: i32,
    record: Record<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    if args.json {
        let headers = record.headers.map(
            |header| json!({ "key": as_json(Some(header.key)), "value": as_json(header.value) }),
        );
        let object = json!({
            "partition": partition,
            "offset": record.offset.0,
            "timestamp": record.timestamp.0,
            "key": as_json(record.key),
            "value": as_json(record.value),
            "headers": headers.collect::<Vec<_>>(),
        });
        return writeln!(out, "{object}");
    }
    let null = args.null_marker.as_deref().unwrap_or_default().as_bytes();
    if let Some(separator) = &args.key_separator {
        out.write_all(record.key.unwrap_or(null))?;
        out.write_all(separator.as_bytes())?;
    }
    out.write_all(record.value.unwrap_or(null))?;
    out.write_all(b"\n")
}

fn as_json(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else {
        return Value::Null;
    };
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            json!({ "hex": bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>() })
        }
    }
}
