//! Requests that are answered only once their record is replicated.

use std::sync::{Arc, OnceLock};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{
    DeleteGroupsResponse, GroupId, OffsetCommitResponse, OffsetDeleteResponse,
};

use super::classic::Save;
use super::effect::{Caller, Outbox, error_code};

#[derive(Debug)]
pub(super) enum Waiter {
    Roster {
        group: String,
        save: Save,
    },
    /// The partitions that have no error yet are the ones being written.
    Commit(Caller, OffsetCommitResponse),
    OffsetDelete(Caller, OffsetDeleteResponse),
    /// The group at this place in the request.
    DeleteGroup(Arc<Deletion>, usize),
}

/// One DeleteGroups, whose groups may be in several partitions. The last to finish answers.
#[derive(Debug)]
pub(super) struct Deletion {
    caller: Caller,
    groups: Vec<(GroupId, OnceLock<ResponseError>)>,
}

impl Waiter {
    /// Answers the request. A roster that is written goes to its group instead.
    pub(super) fn finish(self, outcome: Result<(), ResponseError>, out: &mut Outbox) {
        match self {
            Self::Roster { save, .. } => {
                save.refuse(outcome.err().unwrap_or(ResponseError::NotCoordinator), out);
            }
            Self::Commit(caller, mut response) => {
                let partitions = response.topics.iter_mut().flat_map(|t| &mut t.partitions);
                for partition in partitions.filter(|partition| partition.error_code == 0) {
                    partition.error_code = error_code(outcome);
                }
                out.reply(caller, &response);
            }
            Self::OffsetDelete(caller, response) => {
                let failure = OffsetDeleteResponse::default().with_error_code(error_code(outcome));
                out.reply(caller, if outcome.is_ok() { &response } else { &failure });
            }
            Self::DeleteGroup(deletion, place) => {
                if let Err(error) = outcome {
                    deletion.groups[place].1.get_or_init(|| error);
                }
                deletion.release(out);
            }
        }
    }
}

impl Deletion {
    pub(super) fn new(caller: Caller, groups: &[GroupId]) -> Arc<Self> {
        let groups = groups.iter().map(|id| (id.clone(), OnceLock::new()));
        let groups = groups.collect();
        Arc::new(Self { caller, groups })
    }

    pub(super) fn release(self: Arc<Self>, out: &mut Outbox) {
        let Some(Self { caller, groups }) = Arc::into_inner(self) else {
            return;
        };
        let results = groups.into_iter().map(|(id, error)| {
            DeletableGroupResult::default()
                .with_group_id(id)
                .with_error_code(error.get().map_or(0, ResponseError::code))
        });
        let response = DeleteGroupsResponse::default().with_results(results.collect());
        out.reply(caller, &response);
    }
}
