//! From Kafka's group requests to the shard that serves each.

mod admin;
mod membership;
mod offsets;

use std::collections::BTreeMap;

use acklog_engine::Now;
use acklog_protocol::guard::decode_request;
use acklog_replication::metadata::Image;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::effect::{Caller, Outbox};
use super::shard::Shard;
use super::{Coordinator, Request};
use crate::core::close::Close;
use crate::core::offsets_topic;
use crate::settings::GroupSettings;

/// What a handler works with.
struct Api<'a> {
    shards: Shards<'a>,
    image: &'a Image,
    settings: &'a GroupSettings,
    out: &'a mut Outbox,
    rng: &'a mut fastrand::Rng,
    now: Now,
}

struct Shards<'a> {
    by_partition: &'a mut BTreeMap<i32, Shard>,
    image: &'a Image,
}

pub(super) fn dispatch(
    coordinator: &mut Coordinator,
    request: Request<'_>,
    image: &Image,
    now: Now,
) -> Result<(), Close> {
    let by_partition = &mut coordinator.shards;
    let api = Api {
        shards: Shards {
            by_partition,
            image,
        },
        image,
        settings: &coordinator.settings,
        out: &mut coordinator.out,
        rng: &mut coordinator.rng,
        now,
    };
    let (header, body, version) = (request.header, request.body, request.header.version);
    let caller = Caller {
        token: request.token,
        header: header.response(),
    };
    match header.api_key {
        ApiKey::JoinGroup => {
            let join = decode_request(body, version)?;
            api.join(caller, &join, header.client_id, request.peer);
        }
        ApiKey::SyncGroup => api.sync(caller, &decode_request(body, version)?),
        ApiKey::Heartbeat => api.heartbeat(caller, &decode_request(body, version)?),
        ApiKey::LeaveGroup => api.leave(caller, decode_request(body, version)?)?,
        ApiKey::OffsetCommit => api.commit(caller, &decode_request(body, version)?),
        ApiKey::OffsetFetch => api.fetch(caller, decode_request(body, version)?)?,
        ApiKey::OffsetDelete => api.delete_offsets(caller, &decode_request(body, version)?),
        ApiKey::ListGroups => api.list(caller, &decode_request(body, version)?),
        ApiKey::DescribeGroups => api.describe(caller, decode_request(body, version)?),
        ApiKey::DeleteGroups => api.delete(caller, decode_request(body, version)?),
        other => return Err(Close::UnsupportedApi(other)),
    }
    Ok(())
}

impl Shards<'_> {
    /// The shard that serves a group now. Groups that only hold offsets may have an empty id.
    fn serving(&mut self, group: &str) -> Result<&mut Shard, ResponseError> {
        let partition = offsets_topic::partition_for(self.image, group);
        let shard = partition.and_then(|partition| self.by_partition.get_mut(&partition));
        let shard = shard.ok_or(ResponseError::NotCoordinator)?;
        shard.check_open().map(|()| shard)
    }

    /// The same for requests that need a real group id.
    fn serving_named(&mut self, group: &str) -> Result<&mut Shard, ResponseError> {
        if group.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        self.serving(group)
    }
}
