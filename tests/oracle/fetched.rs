//! Describes the record batches that come back.

use acklog_protocol::batch::{Batch, BatchError, Batches};
use bytes::Bytes;

use crate::render::Renderer;

pub const MAGIC: usize = 16;
pub const ATTRIBUTES: usize = 21;

/// Each whole batch's offset and epoch, and either which sent batch it equals or all that it holds.
///
/// Kafka may end a reply with part of a batch, which clients ignore and so does this.
pub fn describe(bytes: &[u8], sent: &[Bytes], renderer: &Renderer) -> String {
    let whole = Batches::new(bytes).filter(|batch| !matches!(batch, Err(BatchError::Incomplete)));
    let described = whole.map(|batch| {
        let batch = batch.unwrap();
        let is_same =
            |sent: &Bytes| sent.get(MAGIC..batch.size()) == Some(&batch.as_bytes()[MAGIC..]);
        let content = match sent.iter().position(is_same) {
            Some(index) => format!("as sent #{}", index + 1),
            None => describe_rewritten(batch, renderer),
        };
        format!(
            "offset {} epoch {} {content}",
            batch.base_offset(),
            batch.leader_epoch()
        )
    });
    described.collect::<Vec<_>>().join("; ")
}

fn describe_rewritten(batch: Batch<'_>, renderer: &Renderer) -> String {
    batch.verify_crc().unwrap();
    let mut scratch = Vec::new();
    let records = batch.records(&mut scratch).unwrap().map(|record| {
        let record = record.unwrap();
        let value = match batch.is_control() {
            true => format!("{:?}{:?}", record.key.unwrap(), record.value.unwrap()),
            false => String::from_utf8_lossy(record.value.unwrap_or_default()).into(),
        };
        format!(
            "{}@{}:{value}",
            record.offset,
            renderer.time(record.timestamp.0)
        )
    });
    let records = records.collect::<Vec<_>>().join(" ");
    let attributes = batch.as_bytes()[ATTRIBUTES + 1];
    let [base, max] =
        [batch.base_timestamp(), batch.max_timestamp()].map(|time| renderer.time(time.0));
    format!("rewritten, attributes {attributes:#x}, times {base} to {max}, records {records}")
}
