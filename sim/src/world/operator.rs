//! Admin requests, as Kafka's tools send them.

use acklog_engine::Offset;
use acklog_protocol::guard::Api;
use acklog_replication::metadata::{ConfigScope, ElectionType, PartitionId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, DeleteRecordsRequest,
    DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest, TopicName,
    UnregisterBrokerRequest,
};

use super::state::World;
use crate::clients::script::{Pending, status, text, topic_name};
use crate::ids::Host;

/// Short, since later requests on the connection wait for the reply.
const TIMEOUT_MS: i32 = 2_000;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

impl World {
    /// Each partition's replicas are given in order of preference.
    pub fn create_topic(
        &mut self,
        via: Host,
        name: &str,
        partitions: &[Vec<Host>],
        settings: &[(&str, &str)],
    ) -> Pending {
        tracing::info!("FAULT via {via}: create {name} on {partitions:?} with {settings:?}");
        let assignments = partitions.iter().zip(0..).map(|(hosts, index)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(broker_ids(hosts))
        });
        // The last value of a setting wins.
        let settings: std::collections::BTreeMap<_, _> = settings.iter().copied().collect();
        let configs = settings.into_iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        self.call(via, (&request, 5), |reply| {
            status(reply.topics[0].error_code)
        })
    }

    pub fn delete_topic(&mut self, via: Host, name: &str) -> Pending {
        tracing::info!("FAULT via {via}: delete {name}");
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(TIMEOUT_MS);
        self.call(via, (&request, 4), |reply| {
            status(reply.responses[0].error_code)
        })
    }

    pub fn configure(&mut self, via: Host, id: PartitionId, key: &str, value: &str) -> Pending {
        let scope = ConfigScope::Topic(self.history.partitions[&id].topic.clone());
        self.set(via, scope, key, Some(value.to_owned()))
    }

    /// Throttles every replica of the topic at one `side`, which is `leader` or `follower`.
    pub fn throttle(&mut self, via: Host, id: PartitionId, side: &str, rate: Option<u64>) {
        self.configure(
            via,
            id,
            &format!("{side}.replication.throttled.replicas"),
            "*",
        );
        let key = format!("{side}.replication.throttled.rate");
        self.set(
            via,
            ConfigScope::Cluster,
            &key,
            rate.map(|rate| rate.to_string()),
        );
    }

    /// `None` deletes the setting.
    pub fn set(
        &mut self,
        via: Host,
        scope: ConfigScope,
        key: &str,
        value: Option<String>,
    ) -> Pending {
        tracing::info!("FAULT via {via}: set {key} of {scope:?} to {value:?}");
        let (kind, name) = match scope {
            ConfigScope::Topic(name) => (TOPIC_RESOURCE, name),
            ConfigScope::Broker(id) => (BROKER_RESOURCE, id.to_string()),
            ConfigScope::Cluster => (BROKER_RESOURCE, String::new()),
        };
        let config = AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(value.is_none().into())
            .with_value(value.as_deref().map(text));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(&name))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.call(via, (&request, 1), |reply| {
            status(reply.responses[0].error_code)
        })
    }

    /// `None` cancels the move that is under way.
    pub fn reassign(&mut self, via: Host, id: PartitionId, to: Option<&[Host]>) -> Pending {
        tracing::info!(
            "FAULT via {via}: move {} to {to:?}",
            self.history.partitions[&id].name
        );
        let partition = ReassignablePartition::default()
            .with_partition_index(id.index)
            .with_replicas(to.map(broker_ids));
        let topic = ReassignableTopic::default()
            .with_name(self.topic_of(id))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        self.call(via, (&request, 0), |reply| {
            status(reply.error_code)?;
            status(reply.responses[0].partitions[0].error_code)
        })
    }

    pub fn unregister(&mut self, via: Host, host: Host) -> Pending {
        tracing::info!("FAULT via {via}: unregister {host}");
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(host as i32));
        self.call(via, (&request, 0), |reply| status(reply.error_code))
    }

    pub fn elect(&mut self, via: Host, id: PartitionId, election: ElectionType) -> Pending {
        let name = &self.history.partitions[&id].name;
        tracing::info!("FAULT via {via}: {election:?} election for {name}");
        let topic = TopicPartitions::default()
            .with_topic(self.topic_of(id))
            .with_partitions(vec![id.index]);
        let request = ElectLeadersRequest::default()
            .with_election_type((election == ElectionType::Unclean).into())
            .with_topic_partitions(Some(vec![topic]))
            .with_timeout_ms(TIMEOUT_MS);
        self.call(via, (&request, 2), |reply| {
            status(reply.error_code)?;
            status(reply.replica_election_results[0].partition_result[0].error_code)
        })
    }

    /// DeleteRecords, up to `keep` records before the high watermark. Returns that offset.
    pub fn delete_records(&mut self, id: PartitionId, keep: i64) -> Option<Offset> {
        let leader = self.leader(id)?;
        let start = self.log(leader, id)?.high_watermark() - keep;
        let known = self
            .history
            .partitions
            .get_mut(&id)
            .filter(|_| start.0 >= 0)?;
        tracing::info!("FAULT delete the records of {} before {start}", known.name);
        known.deletable = known.deletable.max(start);
        let partition = DeleteRecordsPartition::default()
            .with_partition_index(id.index)
            .with_offset(start.0);
        let topic = DeleteRecordsTopic::default()
            .with_name(self.topic_of(id))
            .with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        self.call(leader, (&request, 2), |_| Ok(()));
        Some(start)
    }

    pub(super) fn call<R: Api, T: 'static>(
        &mut self,
        via: Host,
        request: (&R, i16),
        read: impl FnOnce(R::Response) -> Result<T, ResponseError> + 'static,
    ) -> Pending<T> {
        self.set_client_clock();
        let pending = self.clients.script.call(via, request, read);
        self.obey_clients();
        pending
    }

    fn topic_of(&self, id: PartitionId) -> TopicName {
        topic_name(&self.history.partitions[&id].topic)
    }
}

fn broker_ids(hosts: &[Host]) -> Vec<BrokerId> {
    hosts.iter().map(|&host| BrokerId(host as i32)).collect()
}
