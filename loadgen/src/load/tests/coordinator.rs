//! A transaction coordinator in memory, for producers whose ids are `id-0`, `id-1` and so on.

use std::collections::BTreeMap;

use acklog_protocol::batch::{Marker, Outcome, Producer};
use acklog_protocol::{LeaderEpoch, ProducerId, Timestamp};
use kafka_protocol::ResponseError::{self, ProducerFenced};
use kafka_protocol::messages::{
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
};

use super::log::Log;

#[derive(Default)]
pub(super) struct Coordinator {
    /// By producer id.
    epochs: BTreeMap<i64, i16>,
    /// The answer to every request.
    pub refusal: Option<ResponseError>,
    /// A planted bug: the first partition gets this marker, whatever was decided.
    pub forced_marker: Option<Outcome>,
}

impl Coordinator {
    pub fn end(&mut self, request: &EndTxnRequest, logs: &mut [Log]) -> EndTxnResponse {
        let (id, reply) = (request.producer_id, EndTxnResponse::default());
        let behind = *self.epochs.entry(id.0).or_default() - request.producer_epoch;
        let outcome = match request.committed {
            true => Outcome::Commit,
            false => Outcome::Abort,
        };
        match (self.refusal, behind) {
            (Some(error), _) => return reply.with_error_code(error.code()),
            (_, 0) => self.write_markers(id.0, outcome, logs),
            // A retry.
            (_, 1) => {}
            _ => return reply.with_error_code(ProducerFenced.code()),
        }
        (reply.with_producer_id(id)).with_producer_epoch(self.epochs[&id.0])
    }

    pub fn init(
        &mut self,
        request: &InitProducerIdRequest,
        logs: &mut [Log],
    ) -> InitProducerIdResponse {
        let id = request.transactional_id.as_ref().unwrap()[3..]
            .parse()
            .unwrap();
        self.write_markers(id, Outcome::Abort, logs);
        InitProducerIdResponse::default()
            .with_producer_id(id.into())
            .with_producer_epoch(self.epochs[&id])
    }

    fn write_markers(&mut self, id: i64, outcome: Outcome, logs: &mut [Log]) {
        let epoch = self.epochs.entry(id).or_default();
        *epoch += 1;
        let producer = Producer {
            id: ProducerId(id),
            epoch: *epoch,
            base_sequence: -1,
        };
        for (index, log) in logs.iter_mut().enumerate() {
            let marker = Marker {
                producer: producer.id_and_epoch(),
                coordinator_epoch: LeaderEpoch(0),
                outcome: (self.forced_marker.filter(|_| index == 0)).unwrap_or(outcome),
            };
            log.append(marker.to_batch(Timestamp(0)));
        }
    }
}
