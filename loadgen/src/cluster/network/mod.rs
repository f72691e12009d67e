//! The fault network: TCP proxies in front of the nodes' listeners, all on one thread.
//!
//! It needs no privileges. Every peer dials the same advertised address, so the node at the
//! dialling end of a connection is found by looking its socket up in `/proc`.

mod link;
mod proxy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{self, Sender};
use mio::Waker;

use super::role::NodeId;
pub(super) use link::{Route, Traffic};
use proxy::{Change, Proxy, Request};

/// The handle of the proxy thread. Each call returns once its change is in force.
pub(super) struct Network {
    requests: Sender<Request>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    pub fn start(routes: Vec<Route>, zones: BTreeMap<NodeId, usize>) -> io::Result<Self> {
        let (requests, inbox) = channel::bounded(1);
        let (proxy, waker) = Proxy::new(routes, zones, inbox)?;
        let thread = std::thread::Builder::new()
            .name("fault-network".into())
            .spawn(|| proxy.run())?;
        Ok(Self {
            requests,
            waker,
            thread: Some(thread),
        })
    }

    /// Opens the node's proxies, until this process ends.
    pub fn node_started(&self, node: NodeId, pid: u32) -> io::Result<()> {
        self.apply(Change::Started { node, pid })
    }

    /// Closes the node's proxies ahead of its death. A peer that sees its connection close and
    /// dials again must be refused, as it would be without a proxy.
    pub fn node_dying(&self, node: NodeId) -> io::Result<()> {
        self.apply(Change::Dying(node))
    }

    pub fn set_isolated(&self, node: NodeId, isolated: bool) -> io::Result<()> {
        self.apply(Change::Isolated(node, isolated))
    }

    pub fn set_delay(&self, one_way: Duration) -> io::Result<()> {
        self.apply(Change::Delay(one_way))
    }

    pub fn slow_down(&self, node: NodeId, one_way: Duration) -> io::Result<()> {
        self.apply(Change::Slow(node, one_way))
    }

    pub fn drop_acks(&self) -> io::Result<()> {
        self.apply(Change::DropAcks)
    }

    fn apply(&self, change: Change) -> io::Result<()> {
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
