//! One request at a time, to whichever broker leads a partition or coordinates an id.

use std::collections::BTreeMap;

use acklog_protocol::guard::Api;
use kafka_protocol::ResponseError::{self, LeaderNotAvailable};
use kafka_protocol::messages::FindCoordinatorRequest;

use super::connection::{Connection, status, text};
use super::io::Io;
use super::metadata::{self, Target};
use crate::ids::Host;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// By partition index.
    Leader(usize),
    Broker(Host),
    Group(String),
    Transaction(String),
}

pub struct Router {
    pub io: Io,
    pub random: fastrand::Rng,
    pub target: Target,
    connections: BTreeMap<Route, Connection>,
}

impl Router {
    pub fn new(io: Io, target: Target, random: fastrand::Rng) -> Self {
        Self {
            io,
            random,
            target,
            connections: BTreeMap::new(),
        }
    }

    /// Put it back with [`keep`](Self::keep). Otherwise the broker is looked up again.
    pub async fn take(&mut self, route: &Route) -> Result<Connection, ResponseError> {
        if let Some(connection) = self.connections.remove(route) {
            return Ok(connection);
        }
        let host = self.look_up(route).await?;
        Ok(Connection::open(&self.io, host))
    }

    pub fn keep(&mut self, route: Route, connection: Connection) {
        self.connections.insert(route, connection);
    }

    pub async fn call<R: Api, T>(
        &mut self,
        route: Route,
        (request, version): (&R, i16),
        read: impl FnOnce(R::Response) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let mut connection = self.take(&route).await?;
        let answer = read(connection.call(request, version).await?)?;
        self.keep(route, connection);
        Ok(answer)
    }

    async fn look_up(&mut self, route: &Route) -> Result<Host, ResponseError> {
        let informant = self.random.usize(self.target.brokers.clone());
        let mut connection = Connection::open(&self.io, informant);
        let (key, key_type) = match route {
            Route::Broker(host) => return Ok(*host),
            Route::Group(id) => (id, 0),
            Route::Transaction(id) => (id, 1),
            Route::Leader(index) => {
                let request = self.target.metadata_request();
                let response = connection.call(&request, metadata::VERSION).await?;
                let leader = metadata::leaders(&response).find(|leader| leader.0 == *index);
                return leader.map(|(.., host)| host).ok_or(LeaderNotAvailable);
            }
        };
        let request = FindCoordinatorRequest::default()
            .with_key(text(key))
            .with_key_type(key_type);
        let found = connection.call(&request, 3).await?;
        status(found.error_code).map(|()| found.node_id.0 as Host)
    }
}
