//! The client through which a scenario or the operator sends single requests. It never retries.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use acklog_protocol::guard::Api;
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError::{self, NetworkException};
use kafka_protocol::messages::ProduceRequest;

use super::connection::{Connection, Disconnected, Reply};
use super::io::Io;
use super::produce;
use crate::history::History;
use crate::ids::{Host, Time};

pub use super::connection::{status, text, topic_name};

/// Gets `None` if the connection closes first.
type Callback = Box<dyn FnOnce(Option<Reply>, &mut History)>;

/// The outcome of a request, once its reply has come.
#[derive(Clone)]
pub struct Pending<T = ()>(Rc<Cell<Option<Result<T, ResponseError>>>>);

pub struct ScriptClient {
    io: Io,
    connections: BTreeMap<(Host, Purpose), Connection<Callback>>,
}

/// An admin request that waits for the controller must not hold up writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Writes,
    Admin,
}

impl<T: Copy> Pending<T> {
    pub fn get(&self) -> Option<Result<T, ResponseError>> {
        self.0.get()
    }
}

impl ScriptClient {
    pub(super) fn new(io: Io) -> Self {
        let connections = BTreeMap::new();
        Self { io, connections }
    }

    /// Sends one of the history's attempts.
    pub fn produce(&mut self, attempt: usize, history: &History) {
        let request = produce::request(&[attempt], history, self.io.wall());
        let callback: Callback = Box::new(move |reply, history| match reply {
            Some(reply) => {
                produce::note_answers(&[attempt], &reply.decode::<ProduceRequest>(), history);
            }
            None => history.note_answer(attempt, Err(NetworkException)),
        });
        let attempt = &history.attempts[attempt];
        let callback = (attempt.acks != Acks::None).then_some(callback);
        (self.connection(attempt.host, Purpose::Writes)).send(&request, 9, callback);
    }

    pub fn call<R: Api, T: 'static>(
        &mut self,
        host: Host,
        (request, version): (&R, i16),
        read: impl FnOnce(R::Response) -> Result<T, ResponseError> + 'static,
    ) -> Pending<T> {
        let outcome = Rc::<Cell<_>>::default();
        let pending = Pending(outcome.clone());
        let callback: Callback = Box::new(move |reply, _| {
            let reply = reply.ok_or(NetworkException);
            outcome.set(Some(reply.and_then(|reply| read(reply.decode::<R>()))));
        });
        (self.connection(host, Purpose::Admin)).send(request, version, Some(callback));
        pending
    }

    /// Call when a broker's process ends, so that no later request goes to a half-open connection.
    pub fn disconnect(&mut self, host: Host, history: &mut History) {
        for (_, connection) in (self.connections).extract_if(.., |&(to, _), _| to == host) {
            for callback in connection.close() {
                callback(None, history);
            }
        }
    }

    pub(super) fn receive(&mut self) {
        for (key, mut connection) in std::mem::take(&mut self.connections) {
            loop {
                match connection.try_receive() {
                    Ok(Some((callback, reply))) => callback(Some(reply), &mut self.io.history()),
                    Ok(None) => break drop(self.connections.insert(key, connection)),
                    Err(Disconnected) => {
                        for callback in connection.close() {
                            callback(None, &mut self.io.history());
                        }
                        break;
                    }
                }
            }
        }
    }

    fn connection(&mut self, host: Host, purpose: Purpose) -> &mut Connection<Callback> {
        self.connections.entry((host, purpose)).or_insert_with(|| {
            let mut connection = Connection::open(&self.io, host);
            connection.timeout = Time::MAX;
            connection
        })
    }
}
