//! What can be done to a cluster beyond starting and stopping its nodes.

use std::time::Duration;

use super::error::{Context, Error};
use super::network::Network;
use super::seat::Action;
use super::{Cluster, NodeId};

impl Cluster {
    /// SIGSTOP: the node falls silent, while its sockets stay open and still accept.
    pub fn freeze(&mut self, id: NodeId) -> Result<(), Error> {
        let node = self.find(id)?;
        node.act(Action::Freeze)?;
        node.frozen = true;
        node.act(Action::AwaitFreeze)
    }

    pub fn thaw(&mut self, id: NodeId) -> Result<(), Error> {
        let node = self.find(id)?;
        node.frozen = false;
        node.act(Action::Thaw)
    }

    /// Kills the node if it runs, and removes its data as though its disk had been replaced.
    pub fn wipe(&mut self, id: NodeId) -> Result<(), Error> {
        self.kill(id)?;
        self.act(&[id], Action::Wipe)
    }

    /// Cuts the power of these nodes together: they die, and what they had not synced is gone.
    /// Their disks come back, ready for [`Self::start`]. Needs [`super::ClusterSpec::loop_disks`].
    pub fn power_cut(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        self.spec.loop_disk_bytes.ok_or_else(Error::no_loop_disks)?;
        ids.iter().try_for_each(|&id| self.position(id).map(drop))?;
        // Frozen first, so that none sees its disk fail or its peers go, and reacts.
        let running: Vec<_> = ids
            .iter()
            .copied()
            .filter(|&id| self.node(id).is_running())
            .collect();
        self.act(&running, Action::Freeze)?;
        self.act(&running, Action::AwaitFreeze)?;
        self.act(ids, Action::CutPower)?;
        ids.iter().try_for_each(|&id| self.kill(id))?;
        self.act(ids, Action::RestorePower)
    }

    /// From now on all IO to the node's disk fails with EIO, so its next sync does, while writes
    /// into the page cache still succeed. [`Self::power_cut`] brings the disk back, with what was synced.
    pub fn fail_disk(&mut self, id: NodeId) -> Result<(), Error> {
        self.act(&[id], Action::FailDisk)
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

    /// Delays all traffic between brokers by this much each way: a round trip grows by twice that.
    pub fn set_delay(&mut self, one_way: Duration) -> Result<(), Error> {
        self.peer_network()?
            .set_delay(one_way)
            .context("set the delay")
    }

    /// Further delays what this broker exchanges with other brokers, each way. Zero ends it.
    pub fn slow_down(&mut self, id: NodeId, one_way: Duration) -> Result<(), Error> {
        self.position(id)?;
        self.peer_network()?
            .slow_down(id, one_way)
            .context("slow a node down")
    }

    /// Every connection that produces loses its next reply and is closed, so the client cannot
    /// know that its write took effect. Needs [`super::ClusterSpec::client_proxies`].
    pub fn drop_acks(&mut self) -> Result<(), Error> {
        let network = self.network.as_ref().filter(|_| self.spec.client_proxies);
        let missing = || Error::Invalid("this cluster was started without client proxies".into());
        network
            .ok_or_else(missing)?
            .drop_acks()
            .context("drop acknowledgements")
    }

    /// Thaws, reconnects and starts whatever needs it, and waits until the cluster is ready.
    /// The delay of [`Self::set_delay`] stays.
    pub fn heal(&mut self) -> Result<(), Error> {
        let ids: Vec<_> = self.nodes().map(super::Node::id).collect();
        for id in ids {
            if self.spec.peer_proxies {
                self.reconnect(id)?;
                self.slow_down(id, Duration::ZERO)?;
            }
            if self.node(id).frozen {
                self.thaw(id)?;
            }
        }
        self.start_stopped()?;
        self.wait_ready()
    }

    fn set_isolated(&mut self, id: NodeId, isolated: bool) -> Result<(), Error> {
        self.position(id)?;
        self.peer_network()?
            .set_isolated(id, isolated)
            .context("change the fault network")?;
        self.find(id)?.isolated = isolated;
        Ok(())
    }

    fn peer_network(&self) -> Result<&Network, Error> {
        let missing = || Error::Invalid("this cluster was started without a fault network".into());
        self.network
            .as_ref()
            .filter(|_| self.spec.peer_proxies)
            .ok_or_else(missing)
    }

    fn act(&mut self, ids: &[NodeId], action: Action) -> Result<(), Error> {
        ids.iter().try_for_each(|&id| self.find(id)?.act(action))
    }
}
