//! What can be done to a cluster beyond starting and stopping its nodes.

use std::time::Duration;

use super::error::Error;
use super::lifecycle::Cluster;
use super::network::Change;
use super::node::Node;
use super::role::NodeId;
use super::runner::Operation;
use crate::results::ZoneTraffic;

/// Something that is done to a node, and lasts until [`Cluster::heal_node`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeFault {
    /// SIGKILL. The page cache survives.
    Kill,
    /// SIGTERM, which begins a controlled shutdown.
    Stop,
    /// See [`Cluster::freeze`].
    Freeze,
    /// See [`Cluster::isolate`].
    Isolate,
    /// See [`Cluster::slow_down`].
    Slow(Duration),
    /// The node falls silent, and what it had not synced is gone. No connection is closed, as none
    /// would be by a machine without power. Needs [`super::ClusterSpec::loop_disks`].
    PowerCut,
    /// See [`Cluster::wipe`].
    Wipe,
}

impl Cluster {
    /// Does one fault to these nodes. It does not wait for the cluster to notice.
    pub fn inject(&mut self, fault: NodeFault, ids: &[NodeId]) -> Result<(), Error> {
        ids.iter().try_for_each(|&id| self.position(id).map(drop))?;
        if fault == NodeFault::PowerCut {
            self.spec
                .loop_disk_bytes
                .ok_or(Error::started_without("loop disks"))?;
            // All are frozen first, so that none sees its disk fail or its peers go, and reacts.
            let mut running = ids.to_vec();
            running.retain(|&id| self.node(id).is_running());
            self.act(&running, Operation::Freeze)?;
            self.act(&running, Operation::AwaitFreeze)?;
        }
        ids.iter().try_for_each(|&id| match fault {
            NodeFault::Kill => self.kill(id),
            NodeFault::Stop => self.terminate(id),
            NodeFault::Freeze => self.freeze(id),
            NodeFault::Isolate => self.isolate(id),
            NodeFault::Slow(one_way) => self.slow_down(id, one_way),
            NodeFault::PowerCut => self.find(id)?.cut_power(),
            NodeFault::Wipe => self.wipe(id),
        })
    }

    /// Ends every fault of this node, and starts it if it is down. It does not wait.
    pub fn heal_node(&mut self, id: NodeId) -> Result<(), Error> {
        if self.find(id)?.powered_off {
            // Before it is reconnected, so that nothing which it sent while cut off arrives.
            self.kill(id)?;
        }
        if self.spec.peer_proxies {
            self.reconnect(id)?;
            self.slow_down(id, Duration::ZERO)?;
        }
        match self.node(id) {
            node if !node.is_running() => self.start(id),
            node if node.frozen => self.thaw(id),
            _ => Ok(()),
        }
    }

    /// Heals every node, and waits until the cluster is ready. The delay of [`Self::set_delay`]
    /// stays.
    pub fn heal(&mut self) -> Result<(), Error> {
        let ids: Vec<_> = self.nodes().map(Node::id).collect();
        // Dedicated controllers are the last nodes, and start first.
        ids.iter().rev().try_for_each(|&id| self.heal_node(id))?;
        self.wait_ready()
    }

    /// SIGSTOP: the node falls silent, while its sockets stay open and still accept.
    pub fn freeze(&mut self, id: NodeId) -> Result<(), Error> {
        let node = self.find_running(id)?;
        node.act(Operation::Freeze)?;
        node.frozen = true;
        node.act(Operation::AwaitFreeze)
    }

    pub fn thaw(&mut self, id: NodeId) -> Result<(), Error> {
        let node = self.find_running(id)?;
        node.frozen = false;
        node.act(Operation::Thaw)
    }

    /// Kills the node if it runs, and removes its data as though its disk had been replaced.
    pub fn wipe(&mut self, id: NodeId) -> Result<(), Error> {
        self.kill(id)?;
        self.act(&[id], Operation::Wipe)
    }

    /// A [`NodeFault::PowerCut`] after which the disks are back at once, with the nodes down.
    pub fn power_cut(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        self.inject(NodeFault::PowerCut, ids)?;
        self.inject(NodeFault::Kill, ids)
    }

    /// From now on all IO to the node's disk fails with EIO, so its next sync does, while writes
    /// into the page cache still succeed. [`Self::power_cut`] brings the disk back, with what was synced.
    pub fn fail_disk(&mut self, id: NodeId) -> Result<(), Error> {
        self.act(&[id], Operation::FailDisk)
    }

    /// Cuts a node off from all other nodes, in both directions, but not from clients. They hear
    /// silence, not a reset. What was sent meanwhile arrives on [`Self::reconnect`], unless the
    /// node died in between. Needs [`super::ClusterSpec::fault_network`], as do the delays.
    pub fn isolate(&mut self, id: NodeId) -> Result<(), Error> {
        self.set_isolated(id, true)
    }

    pub fn reconnect(&mut self, id: NodeId) -> Result<(), Error> {
        self.set_isolated(id, false)
    }

    /// Delays traffic by this much each way: that between zones, with clients in the first, or in
    /// a cluster without zones that between brokers.
    pub fn set_delay(&mut self, one_way: Duration) -> Result<(), Error> {
        self.change_peer_network(Change::Delay(one_way))
    }

    /// What has crossed between zones since the start, if all of it passes the proxies.
    pub(crate) fn zone_bytes(&self) -> Option<ZoneTraffic<u64>> {
        let is_counted = self.spec.zones > 0 && self.spec.peer_proxies && self.spec.client_proxies;
        Some(self.network.as_ref().filter(|_| is_counted)?.zone_bytes())
    }

    /// Further delays what this broker exchanges with other brokers, each way. Zero ends it.
    pub fn slow_down(&mut self, id: NodeId, one_way: Duration) -> Result<(), Error> {
        self.change_peer_network(Change::Slow(id, one_way))?;
        self.find(id)?.slow = !one_way.is_zero();
        Ok(())
    }

    /// Every connection that produces loses its next reply and is closed, so the client cannot
    /// know that its write took effect. Needs [`super::ClusterSpec::client_proxies`].
    pub fn drop_acks(&mut self) -> Result<(), Error> {
        if !self.spec.client_proxies {
            return Err(Error::started_without("client proxies"));
        }
        self.change_network(Change::DropAcks)
    }

    fn set_isolated(&mut self, id: NodeId, isolated: bool) -> Result<(), Error> {
        self.change_peer_network(Change::Isolated(id, isolated))?;
        self.find(id)?.isolated = isolated;
        Ok(())
    }

    fn find_running(&mut self, id: NodeId) -> Result<&mut Node, Error> {
        let node = Some(self.find(id)?).filter(|node| node.is_running());
        node.ok_or(Error::NotRunning(id))
    }

    fn change_peer_network(&self, change: Change) -> Result<(), Error> {
        if !self.spec.peer_proxies {
            return Err(Error::started_without("a fault network"));
        }
        self.change_network(change)
    }

    fn act(&mut self, ids: &[NodeId], action: Operation) -> Result<(), Error> {
        ids.iter().try_for_each(|&id| self.find(id)?.act(action))
    }
}
