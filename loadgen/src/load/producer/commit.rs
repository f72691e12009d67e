//! What a producer does to end each transaction, and what that makes of its records.

use super::Producer;
use super::link::Kind;
use super::stream::PartitionQueue;
use super::transaction::{Outcome, State};
use crate::load::actor::{Context, METADATA_REFRESH_DELAY, Network};
use crate::load::audit::TransactionPart;
use crate::load::requests::{BadReply, Reply};
use crate::load::schedule::nanos;

/// Of all producers, at 24 bytes each. Past it, only transactions in doubt are checked for being
/// whole. A part of any other is still found, as lost records or as phantoms.
const MAX_AUDITED_PARTS: usize = 4 << 20;

impl Producer {
    /// Calls the commit when it is due. A commit sends what lingers at once.
    pub(super) fn close_transaction(&mut self, context: &Context) {
        let is_last = context.now >= context.window.closes && !self.is_behind(context);
        if let Some(transaction) = &mut self.transaction {
            transaction.close_if_due(context.now, is_last);
            self.least_room = self.least_room.min(transaction.room().max(1));
            self.policy.linger = match transaction.state {
                State::Open => nanos(context.shared.layout.workload.linger),
                _ => 0,
            };
        }
    }

    /// Sends the coordinator what there is to send.
    pub(super) fn coordinate(&mut self, network: &mut dyn Network, context: &mut Context) {
        let Some(transaction) = &mut self.transaction else {
            return;
        };
        let now = context.now;
        if transaction.state == State::Flushing && self.buffered == 0 {
            if self.streams.iter().any(PartitionQueue::has_given_up) {
                let outcome = transaction.abandon();
                self.conclude(outcome, context);
                return self.coordinate(network, context);
            }
            match transaction.dues.is_empty() {
                true => transaction.open(now),
                false => transaction.end(),
            }
        }
        let Some(to) = transaction.addressee(now, &context.routes) else {
            return;
        };
        let link = &mut self.links[to.0];
        if let Some(out) = network.output(to) {
            transaction.write_request(out, link.next_header(context));
            link.expect(Kind::Coordinator, now);
            self.unreachable_since = None;
        } else if now - *self.unreachable_since.get_or_insert(now) >= METADATA_REFRESH_DELAY {
            transaction.look_elsewhere(now);
            self.unreachable_since = None;
        }
    }

    pub(super) fn hear_coordinator(
        &mut self,
        reply: Reply<'_>,
        context: &mut Context,
    ) -> Result<(), BadReply> {
        let transaction = self.transaction.as_mut().ok_or(BadReply)?;
        let outcome = transaction.receive(reply, context.now, &context.routes)?;
        // The coordinator may be a broker that the routes lack.
        context.needs_metadata |= transaction.is_lost();
        if let Some(outcome) = outcome {
            self.conclude(outcome, context);
        }
        Ok(())
    }

    /// The run is over. What is still open is aborted before the audit reads.
    pub(super) fn abandon_transaction(&mut self, context: &mut Context) {
        if let Some(transaction) = self.transaction.as_mut().filter(|it| !it.is_idle()) {
            context.shared.note_open_transaction();
            if transaction.state != State::Restarting {
                let outcome = transaction.abandon();
                self.conclude(outcome, context);
            }
        }
    }

    /// Gives every record of the transaction the transaction's outcome.
    fn conclude(&mut self, outcome: Outcome, context: &mut Context) {
        let transaction = self.transaction.as_mut().expect("it has an outcome");
        let (now, window, meter) = (context.now, &context.window, &mut context.meter);
        let most_parts = MAX_AUDITED_PARTS / context.shared.layout.producers();
        for stream in &mut self.streams {
            let (sequences, outcomes) = (stream.end_transaction(), &mut stream.outcomes);
            match outcome {
                Outcome::Committed => {}
                Outcome::Aborted | Outcome::Failed => outcomes.refused.insert(sequences.clone()),
                Outcome::InDoubt => outcomes.unknown.insert(sequences.clone()),
            }
            let is_kept = self.audited_parts < most_parts || outcome == Outcome::InDoubt;
            if is_kept && !sequences.is_empty() {
                self.audited_parts += 1;
                outcomes.transactions.push(TransactionPart {
                    transaction: transaction.number,
                    sequences,
                });
            }
        }
        transaction.number += 1;

        let dues = transaction.dues.drain(..);
        match outcome {
            Outcome::Committed => {
                meter.acked(dues, now, window);
                meter.committed(transaction.closed_at, now, window);
            }
            Outcome::Aborted => {
                // They were never meant to arrive, so their absence is no overload.
                let measured = dues.filter(|&due| due >= window.opens).count();
                meter.offered = meter.offered.saturating_sub(measured as u64);
                meter.transactions.aborted += 1;
            }
            Outcome::Failed => meter.transactions.failed += 1,
            Outcome::InDoubt => meter.transactions.in_doubt += 1,
        }
    }
}
