//! What a client sees of the world: the time, seeded randomness, sockets and the history.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use acklog_engine::Timestamp;
use bytes::{Bytes, BytesMut};

use crate::history::History;
use crate::ids::{Host, Time};

/// A client's number.
pub type TaskId = usize;
/// The number of a client's socket.
pub type SocketId = usize;

/// One client's handle.
#[derive(Clone)]
pub struct Io {
    pub(super) task: TaskId,
    pub(super) shared: Rc<RefCell<Shared>>,
}

#[derive(Default)]
pub struct Shared {
    pub time: Time,
    pub wall: Timestamp,
    pub phase: Phase,
    /// The world's, lent while a client runs.
    pub history: History,
    pub commands: Vec<Command>,
    pub sockets: Vec<ClientSocket>,
    /// Raised to end every client's [`Io::idle`].
    pub interruptions: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Running,
    /// Faults have stopped, and producers make no new records.
    Healing,
    /// Each client ends once it has caught up.
    Healed,
}

pub struct ClientSocket {
    pub task: TaskId,
    pub input: BytesMut,
    pub is_closed: bool,
}

/// What clients ask of the world.
pub enum Command {
    Dial(SocketId, Host),
    Send(SocketId, Bytes),
    /// While it is off, the broker's replies pile up in the broker.
    SetReading(SocketId, bool),
    Close(SocketId),
    WakeAt(TaskId, Time),
}

impl Io {
    pub fn now(&self) -> Time {
        self.shared.borrow().time
    }

    pub fn wall(&self) -> Timestamp {
        self.shared.borrow().wall
    }

    pub fn phase(&self) -> Phase {
        self.shared.borrow().phase
    }

    pub fn interruptions(&self) -> u64 {
        self.shared.borrow().interruptions
    }

    /// Nothing else of `Io` may be used while the result is held.
    pub fn history(&self) -> RefMut<'_, History> {
        RefMut::map(self.shared.borrow_mut(), |shared| &mut shared.history)
    }

    pub fn command(&self, command: Command) {
        self.shared.borrow_mut().commands.push(command);
    }

    /// Returns at `deadline`, or earlier if this client may have input.
    pub async fn wait(&self, deadline: Time) {
        self.command(Command::WakeAt(self.task, deadline));
        let mut has_yielded = false;
        poll_fn(|_| match std::mem::replace(&mut has_yielded, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    pub async fn sleep(&self, span: Time) {
        let deadline = self.now() + span;
        while self.now() < deadline {
            self.wait(deadline).await;
        }
    }

    /// A sleep that ends when a fault is about to strike, so that the fault meets a request.
    pub async fn idle(&self, span: Time) {
        let (deadline, seen) = (self.now() + span, self.interruptions());
        while self.now() < deadline && self.interruptions() == seen {
            self.wait(deadline).await;
        }
    }
}
