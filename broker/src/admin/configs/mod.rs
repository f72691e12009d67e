//! Reading and changing the settings of topics and the cluster.

mod alter;
mod describe;

use acklog_replication::metadata::Config;
use kafka_protocol::protocol::StrBytes;

use super::reply::Failure;
use super::{Context, is_internal};
pub(super) use alter::{alter_configs, incremental_alter_configs};
pub(super) use describe::{describe_configs, describe_topic};

/// What a request's `resource_type` and `resource_name` stand for.
enum Resource<'a> {
    Topic(&'a str),
    /// The defaults that all brokers share.
    Cluster,
    ThisBroker,
}

impl<'a> Resource<'a> {
    fn parse(context: &Context<'_>, kind: i8, name: &'a str) -> Result<Self, Failure> {
        const TOPIC: i8 = 2;
        const BROKER: i8 = 4;
        let own_id = context.settings.node_id;
        match kind {
            TOPIC => Ok(Self::Topic(name)),
            BROKER if name.is_empty() => Ok(Self::Cluster),
            BROKER if name == own_id.to_string() => Ok(Self::ThisBroker),
            BROKER => Err(Failure::invalid_request(format!(
                "This is broker {own_id}. Send a request about another broker to that one."
            ))),
            _ => Err(Failure::invalid_request(format!(
                "Only topics and brokers have settings, not resources of type {kind}."
            ))),
        }
    }
}

/// Logs and returns a warning if the topic can never accept acks=all. It travels as the message of
/// a reply without an error, which other clients than ours ignore.
pub(super) fn min_isr_warning(
    context: &Context<'_>,
    topic: &str,
    config: &Config,
    replicas: usize,
) -> Option<StrBytes> {
    let min_isr = context.image.durability_of(config).min_isr;
    if min_isr <= replicas || context.settings.clamp_min_isr || is_internal(topic) {
        return None;
    }
    let warning = format!(
        "Topic {topic} has min.insync.replicas={min_isr} but replication factor {replicas}, so \
         every acks=all write will get NOT_ENOUGH_REPLICAS. Lower min.insync.replicas, or start \
         the brokers with min.insync.replicas.clamp=true."
    );
    tracing::warn!("{warning}");
    Some(warning.into())
}
