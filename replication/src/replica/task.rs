//! Blocking disk work that the replica manager hands to its event loop's workers.

use std::sync::Arc;

use acklog_engine::{DataDir, DataDirError};

use super::storage::{LogTask, LogTaskDone};
use crate::membership::Checkpoint;

#[derive(Debug)]
pub struct Task(pub(super) TaskKind);

#[derive(Debug)]
pub struct TaskDone(pub(super) TaskOutcome);

#[derive(Debug)]
pub(super) enum TaskKind {
    Log(Box<LogTask>),
    SaveMetadata(Arc<DataDir>, Checkpoint),
}

#[derive(Debug)]
pub(super) enum TaskOutcome {
    Log(LogTaskDone),
    SaveMetadata(Result<(), DataDirError>),
}

impl Task {
    pub fn run(self) -> TaskDone {
        TaskDone(match self.0 {
            TaskKind::Log(task) => TaskOutcome::Log(task.run()),
            TaskKind::SaveMetadata(dir, copy) => TaskOutcome::SaveMetadata(copy.write(&dir)),
        })
    }
}

impl From<LogTask> for Task {
    fn from(task: LogTask) -> Self {
        Self(TaskKind::Log(Box::new(task)))
    }
}
