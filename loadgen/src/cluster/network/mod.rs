//! The fault network: TCP proxies in front of the nodes' listeners, all on one thread.
//!
//! It needs no privileges. Every peer dials the same advertised address, so the node at the
//! dialling end of a connection is found by looking its socket up in `/proc`.

mod link;
mod proxy;
mod socket_diag;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam::channel::{self, Sender};
use mio::Waker;

use super::role::NodeId;
use crate::results::ZoneTraffic;
pub(super) use link::{Route, Traffic};
pub(super) use proxy::Change;
use proxy::{Proxy, Request};

/// The handle of the proxy thread.
pub(super) struct Network {
    requests: Sender<Request>,
    waker: Waker,
    far_bytes: Arc<Mutex<ZoneTraffic<u64>>>,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    pub fn start(routes: Vec<Route>, zones: BTreeMap<NodeId, usize>) -> io::Result<Self> {
        let (requests, inbox) = channel::bounded(1);
        let (proxy, waker) = Proxy::new(routes, zones, inbox)?;
        let far_bytes = proxy.far_bytes.clone();
        let thread = std::thread::Builder::new()
            .name("fault-network".into())
            .spawn(|| proxy.run())?;
        Ok(Self {
            requests,
            waker,
            far_bytes,
            thread: Some(thread),
        })
    }

    /// Since the start. Without zones, all replication counts.
    pub fn zone_bytes(&self) -> ZoneTraffic<u64> {
        *self.far_bytes.lock().expect("no panic holds the lock")
    }

    /// Returns once the change is in force.
    pub fn apply(&self, change: Change) -> io::Result<()> {
        let gone = || io::Error::other("the proxy thread has ended");
        let (reply, outcome) = channel::bounded(1);
        self.requests.send((change, reply)).map_err(|_| gone())?;
        self.waker.wake()?;
        outcome.recv().map_err(|_| gone())?
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if self.apply(Change::Stop).is_ok()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}
