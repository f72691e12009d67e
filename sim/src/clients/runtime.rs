//! Runs the clients, one at a time, when the world says so.

use std::cell::{RefCell, RefMut};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use super::io::{Io, Shared, TaskId};
use super::script::ScriptClient;

/// The task number of the [`ScriptClient`].
const SCRIPT: TaskId = 0;

pub struct Runtime {
    pub script: ScriptClient,
    shared: Rc<RefCell<Shared>>,
    /// `None` once it has ended.
    tasks: Vec<Option<Task>>,
}

struct Task {
    kind: &'static str,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

impl Default for Runtime {
    fn default() -> Self {
        let shared = Rc::<RefCell<Shared>>::default();
        let io = Io {
            task: SCRIPT,
            shared: shared.clone(),
        };
        Self {
            script: ScriptClient::new(io),
            shared,
            tasks: vec![None],
        }
    }
}

impl Runtime {
    pub fn shared(&self) -> RefMut<'_, Shared> {
        self.shared.borrow_mut()
    }

    pub fn spawn<F>(&mut self, kind: &'static str, client: impl FnOnce(Io) -> F) -> TaskId
    where
        F: Future<Output = ()> + 'static,
    {
        let (task, shared) = (self.tasks.len(), self.shared.clone());
        let future = Box::pin(client(Io { task, shared }));
        self.tasks.push(Some(Task { kind, future }));
        task
    }

    /// Runs a client until it waits.
    pub fn poll(&mut self, id: TaskId) {
        if id == SCRIPT {
            return self.script.receive();
        }
        let mut context = Context::from_waker(Waker::noop());
        self.tasks[id].take_if(|task| task.future.as_mut().poll(&mut context).is_ready());
    }

    /// The clients that have not ended, each with its kind.
    pub fn running(&self) -> impl Iterator<Item = (TaskId, &'static str)> {
        let tasks = self.tasks.iter().enumerate();
        tasks.filter_map(|(id, task)| Some((id, task.as_ref()?.kind)))
    }
}
