//! `acklog produce`.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::process::ExitCode;

use acklog_protocol::batch::{Codec, Header};
use acklog_protocol::client::{Acks, Producer};
use anyhow::{Context, anyhow, bail};

use super::connect::{BAD_FILE, Connect, parse_pair, parse_separator};

/// Bounds memory when the input has no line ends. No broker takes a record this large by default.
const LINE_BYTES_MAX: u64 = 64 << 20;
const READ_BYTES: usize = 1 << 20;

const NOTES: &str = "\
    Each line becomes one record, and is sent as soon as no more input is waiting. With acks=all \
    the producer is idempotent: a change of leader neither loses nor repeats a line.";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Args {
    /// The topic; a missing one is created if the broker allows that
    #[arg(short, long)]
    topic: String,

    /// Who must have a record before it counts as written: 0, 1 or all (also written -1)
    /// [default: acks of --command-config, or all]
    #[arg(long, allow_negative_numbers = true)]
    acks: Option<Acks>,

    /// Write to this partition [default: by key, or each in turn]
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Read each line as KEY, this separator, VALUE
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// Send null for a key or value that is exactly this
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,

    /// Add a header to every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    header: Vec<(String, String)>,

    /// none, gzip, snappy, lz4 or zstd [default: compression.type of --command-config, or none]
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = parse_codec)]
    compression: Option<Codec>,

    #[command(flatten)]
    connect: Connect,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut file = args.connect.config_file()?;
    let acks = match (args.acks, file.take(&["acks", "request.required.acks"])) {
        (None, Some(text)) => text
            .parse()
            .map_err(|why| anyhow!("{BAD_FILE}: acks: {why}"))?,
        (flag, _) => flag.unwrap_or(Acks::All),
    };
    let codec = match (
        args.compression,
        file.take(&["compression.type", "compression.codec"]),
    ) {
        (None, Some(text)) => {
            parse_codec(&text).map_err(|why| anyhow!("{BAD_FILE}: compression.type: {why}"))?
        }
        (flag, _) => flag.unwrap_or(Codec::None),
    };
    let mut cluster = args.connect.cluster_with(file)?;
    if cluster.auto_create_topic(&args.topic)? {
        eprintln!("Created topic {} with the broker's defaults.", args.topic);
    }
    let mut producer = Producer::new(cluster, &args.topic, acks, codec)?;
    if io::stdin().is_terminal() {
        eprintln!("Type one record a line; Ctrl-D ends.");
    }
    let outcome = copy_lines(&args, &mut producer);
    // The lines before a bad one are still written.
    let flushed = producer.flush();
    if let Err(error) = outcome.and(flushed.map_err(Into::into)) {
        let tally = producer.tally();
        let verb = if acks == Acks::None {
            "sent"
        } else {
            "acknowledged"
        };
        bail!(
            "{error:#}\nrecords {verb}: {}; outcome unknown: {}; the rest was not written",
            tally.written,
            tally.unknown
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn copy_lines(args: &Args, producer: &mut Producer) -> anyhow::Result<()> {
    let headers = args.header.iter().map(|(name, value)| Header {
        key: name.as_bytes(),
        value: Some(value.as_bytes()),
    });
    let headers: Vec<_> = headers.collect();
    let null_marker = args.null_marker.as_deref().map(str::as_bytes);
    let mut input = BufReader::with_capacity(READ_BYTES, io::stdin().lock());
    let mut buffer = Vec::new();
    for number in 1u64.. {
        if !input.buffer().contains(&b'\n') {
            // The next read may wait for a long time.
            producer.flush()?;
        }
        buffer.clear();
        match input
            .by_ref()
            .take(LINE_BYTES_MAX + 1)
            .read_until(b'\n', &mut buffer)
            .context("cannot read standard input")? as u64
        {
            0 => break,
            1..=LINE_BYTES_MAX => {}
            _ => bail!(
                "line {number} is longer than {LINE_BYTES_MAX} bytes; each line is one record"
            ),
        }
        let line = buffer
            .strip_suffix(b"\r\n")
            .or(buffer.strip_suffix(b"\n"))
            .unwrap_or(&buffer);
        let (key, value) = match &args.key_separator {
            None => (None, line),
            Some(separator) => match line
                .windows(separator.len())
                .position(|window| window == separator.as_bytes())
            {
                Some(at) => (Some(&line[..at]), &line[at + separator.len()..]),
                None => bail!("line {number} has no {separator:?} between a key and a value"),
            },
        };
        let [key, value] = [key, Some(value)].map(|field| field.filter(|_| field != null_marker));
        producer.push(args.partition, key, value, &headers)?;
    }
    Ok(())
}

fn parse_codec(text: &str) -> Result<Codec, &'static str> {
    let named = Codec::ALL
        .into_iter()
        .find(|codec| codec.name().eq_ignore_ascii_case(text.trim()));
    named.ok_or("choose none, gzip, snappy, lz4 or zstd")
}
