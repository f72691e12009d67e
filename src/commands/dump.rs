//! `acklog dump`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use acklog_engine::batch::{Batch, Record};
use acklog_engine::inspect::{self, Journal, Journaled, Seen};
use acklog_engine::{Disk, Now, OsDisk};
use anyhow::Context;

#[derive(clap::Args)]
#[command(after_help = "Every batch is checked. The exit status is 1 if any is damaged.")]
pub struct Args {
    /// Segment files, partition folders or data directories
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print each record too
    #[arg(long)]
    records: bool,
    /// Print only the problems and the totals
    #[arg(long, conflicts_with = "records")]
    verify: bool,
    /// Cut the damaged batches out of a partition folder's log, so that it is served again. All
    /// other records keep their offsets, and the cut bytes stay in the folder as *.aside files.
    /// Only for a log with no intact replica, and only while its broker is stopped
    #[arg(long, conflicts_with_all = ["records", "verify"])]
    cut: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.cut {
        args.paths.iter().try_for_each(|dir| cut(dir))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut damaged, mut journals) = (false, BTreeMap::new());
    for path in args.paths.iter().flat_map(|path| logs_in(path)) {
        let mut printer = Printer {
            args: &args,
            out: &mut out,
            totals: Totals::default(),
            scratch: Vec::new(),
        };
        let mut printed = printer.print_journaled(journaled(&path, &mut journals)?);
        inspect::walk(Arc::new(OsDisk), &path, |seen| {
            printed = printer.print(seen);
            if printed.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        damaged |= printer.totals.damaged > 0;
        match printed.and_then(|()| printer.conclude(&path)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            other => other.context("cannot write to standard output")?,
        }
    }
    Ok(if damaged {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// A data directory stands for the logs in it.
fn logs_in(path: &Path) -> Vec<PathBuf> {
    let inside = OsDisk
        .list(path)
        .unwrap_or_default()
        .into_iter()
        .map(|name| path.join(name));
    let logs: Vec<_> = inside
        .filter(|folder| inspect::is_log(&OsDisk, folder))
        .collect();
    if logs.is_empty() {
        vec![path.to_owned()]
    } else {
        logs
    }
}

/// Each data directory's journal is read once.
fn journaled(
    log: &Path,
    journals: &mut BTreeMap<PathBuf, Journal>,
) -> anyhow::Result<Option<Journaled>> {
    if !inspect::is_log(&OsDisk, log) {
        return Ok(None);
    }
    let log = log.canonicalize()?;
    let journal = match journals.entry(log.parent().unwrap_or(&log).to_owned()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let journal = Journal::read(&OsDisk, new.key())?;
            new.insert(journal)
        }
    };
    Ok(journal.describe(Arc::new(OsDisk), &log))
}

fn cut(dir: &Path) -> anyhow::Result<()> {
    let mut was_damaged = false;
    while let Some(cut) = inspect::cut_at_damage(Arc::new(OsDisk), dir, Now::read())? {
        was_damaged = true;
        println!("{}", cut.damage);
        match (cut.removed.start, cut.removed.end - cut.removed.start) {
            (_, 0) => println!("Mended it. No record was lost."),
            (first, 1) => println!("Gave up offset {first}. It will not be used again."),
            (first, count) => println!(
                "Gave up {count} offsets, {first} to {}. They will not be used again.",
                cut.removed.end - 1
            ),
        }
        for file in &cut.set_aside {
            println!("Kept {}", file.display());
        }
    }
    if !was_damaged {
        println!("{} is not damaged, and was not cut.", dir.display());
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    batches: u64,
    records: i64,
    bytes: usize,
    damaged: u64,
}

struct Printer<'a, W> {
    args: &'a Args,
    out: &'a mut W,
    totals: Totals,
    scratch: Vec<u8>,
}

impl<W: Write> Printer<'_, W> {
    fn print(&mut self, seen: Seen<'_>) -> io::Result<()> {
        let out = &mut *self.out;
        match seen {
            Seen::Batch { position, batch } => self.print_batch(position, &batch),
            Seen::Damage(damage) => {
                self.totals.damaged += 1;
                writeln!(out, "DAMAGE: {damage}")
            }
            Seen::TornTail(torn) => writeln!(
                out,
                "torn tail: {} from offset {} (byte {}): {}; it is above the synced mark, and the next start sets it aside",
                torn.file.display(),
                torn.offset,
                torn.position,
                torn.flaw
            ),
            Seen::Rebuildable(file) => {
                writeln!(
                    out,
                    "note: {} is missing or damaged; the log rebuilds what it held",
                    file.display()
                )
            }
            _ if self.args.verify => Ok(()),
            Seen::Checkpoint {
                start,
                recovery_point,
                synced,
                high_watermark,
            } => writeln!(
                out,
                "checkpoint start={start} recovery_point={recovery_point} synced={synced} high_watermark={high_watermark}"
            ),
            Seen::Segment(file) => writeln!(out, "segment {}", file.display()),
            _ => Ok(()),
        }
    }

    fn print_journaled(&mut self, journaled: Option<Journaled>) -> io::Result<()> {
        if let Some(end) = journaled.and_then(|it| it.end) {
            writeln!(
                self.out,
                "note: the journal has this log's records up to offset {end}; the next start writes back those that its files lack"
            )?;
        }
        if journaled.is_some_and(|it| it.is_incomplete) {
            self.totals.damaged += 1;
            writeln!(
                self.out,
                "DAMAGE: this log relies on the journal, which is torn, damaged or missing; its last records may be lost, and the next start counts it as suspect"
            )?;
        }
        Ok(())
    }

    fn print_batch(&mut self, position: u64, batch: &Batch<'_>) -> io::Result<()> {
        self.totals.batches += 1;
        self.totals.records += i64::from(batch.record_count());
        self.totals.bytes += batch.size();
        if self.args.verify {
            return Ok(());
        }
        write!(
            self.out,
            "batch first={} last={} position={position} size={} epoch={} codec={} {:?}={} crc={:08x}",
            batch.base_offset(),
            batch.end_offset() - 1,
            batch.size(),
            batch.leader_epoch(),
            batch.codec().map_or("unknown", |codec| codec.name()),
            batch.timestamp_type(),
            batch.max_timestamp(),
            batch.crc(),
        )?;
        if let Some(by) = batch.producer() {
            write!(
                self.out,
                " producer={} producer_epoch={} sequence={}",
                by.id, by.epoch, by.base_sequence
            )?;
        }
        writeln!(self.out)?;
        if self.args.records {
            let records = batch.records(&mut self.scratch);
            for record in records
                .clone()
                .into_iter()
                .flatten()
                .chain(records.err().map(Err))
            {
                match record {
                    Ok(record) => print_record(self.out, record)?,
                    Err(error) => writeln!(self.out, "  unreadable: {error}")?,
                }
            }
        }
        Ok(())
    }

    fn conclude(&mut self, path: &Path) -> io::Result<()> {
        let Totals {
            batches,
            records,
            bytes,
            damaged,
        } = self.totals;
        let verdict = if damaged == 0 { "intact" } else { "DAMAGED" };
        writeln!(
            self.out,
            "{}: {verdict}; {batches} sound batches, {records} records, {bytes} bytes",
            path.display()
        )?;
        if damaged > 0 {
            writeln!(
                self.out,
                "A broker repairs this from an intact replica. If there is none, stop the broker, then \
                 restore the file from a backup or run `acklog dump --cut` on the partition's folder."
            )?;
        }
        self.out.flush()
    }
}

fn print_record(out: &mut impl Write, record: Record<'_>) -> io::Result<()> {
    let (key, value) = (quoted(record.key), quoted(record.value));
    write!(
        out,
        "  record offset={} time={} key={key} value={value}",
        record.offset, record.timestamp
    )?;
    for header in record.headers {
        write!(
            out,
            " header={}:{}",
            quoted(Some(header.key)),
            quoted(header.value)
        )?;
    }
    writeln!(out)
}

/// Escaped, so that a record can neither break the line nor drive the terminal.
fn quoted(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "null".into(),
        Some((_, Ok(text))) => format!("{text:?}"),
        Some((bytes, Err(_))) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use super::quoted;

    #[test]
    fn record_contents_stay_text() {
        assert_eq!(quoted(None), "null");
        assert_eq!(
            quoted(Some("é\n\x1b[2J\"".as_bytes())),
            r#""é\n\u{1b}[2J\"""#
        );
        assert_eq!(quoted(Some(b"\xff\n")), r#""\xff\n""#);
    }
}
