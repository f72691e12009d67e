//! What each named fault does to the cluster.
//!
//! A story waits on what the cluster does, not on the clock, so it is the same story on a target
//! that notices a death in milliseconds and on one that takes ten seconds. Its pauses are in beats,
//! a quarter of the cell's duration each.

use std::time::Duration;

use acklog_protocol::client::{self, Election};

use super::Error;
use super::scene::Scene;
use crate::cluster::{Cluster, NodeId};
use crate::results::{EventKind, Fault};

/// Each way. Far beyond any healthy latency, and far within `replica.lag.time.max.ms`.
const SLOW_FOLLOWER_DELAY: Duration = Duration::from_millis(50);
const ACK_DROPS: u32 = 5;

impl Scene<'_> {
    pub fn beat(&self) -> Duration {
        self.cell.workload.duration / 4
    }

    /// What is done before the load starts.
    pub fn set_up(&mut self) -> Result<(), Error> {
        let down = match self.cell.fault {
            Fault::OneFollowerDown => 1,
            Fault::TwoFollowersDown => 2,
            _ => return Ok(()),
        };
        let (_, followers) = self.cast()?;
        self.stop(&followers[..down])?;
        self.require_out_of_isr(&followers[..down])
    }

    /// What is done under load. Every broker is running again afterwards.
    pub fn play(&mut self) -> Result<(), Error> {
        self.pause(self.beat())?;
        let (leader, followers) = self.cast()?;
        let replicas = [&[leader][..], &followers].concat();
        match self.cell.fault {
            Fault::None | Fault::OneFollowerDown | Fault::TwoFollowersDown => Ok(()),
            Fault::KillLeader => self.kill_leaders(),
            Fault::KillFollower => self.kill_followers(&followers[..1]),
            Fault::KillTwoFollowers => self.kill_followers(&followers[..2]),
            Fault::FreezeFollower => {
                self.fall_behind(&followers[..1])?;
                self.mend("thaw", &followers[..1], Cluster::thaw)
            }
            Fault::SlowFollower => self.slow_follower(&followers[..1]),
            Fault::IsolateLeader => self.isolate_leader(leader),
            Fault::RollingRestart => self.restart_in_turn(&replicas),
            Fault::PowerCutLeader => {
                self.cut_power(&[leader])?;
                self.return_after_failover(leader, self.beat())
            }
            Fault::PowerCutAll => self.cut_all_power(),
            Fault::LoseLeaderDisk => {
                self.strike("kill and wipe", &[leader], Cluster::wipe)?;
                self.return_after_failover(leader, self.beat())?;
                self.force_election_if_stuck()
            }
            Fault::ShrinkIsrThenLoseLeader => self.shrink_then_lose_leader(leader, &followers),
            Fault::StaleReplicaReturns => self.return_stale(&replicas),
            Fault::DropAcks => self.drop_acks(),
        }
    }

    fn kill_leaders(&mut self) -> Result<(), Error> {
        let pause = self.beat() / self.cell.kills;
        for _ in 0..self.cell.kills {
            let (leader, _) = self.cast()?;
            self.strike("kill", &[leader], Cluster::kill)?;
            self.return_after_failover(leader, pause)?;
            if !self.recover()? {
                break;
            }
            self.pause(pause)?;
        }
        Ok(())
    }

    fn kill_followers(&mut self, followers: &[NodeId]) -> Result<(), Error> {
        self.strike("kill", followers, Cluster::kill)?;
        self.require_out_of_isr(followers)?;
        self.pause(self.beat())?;
        self.mend("start", followers, Cluster::start)
    }

    fn slow_follower(&mut self, follower: &[NodeId]) -> Result<(), Error> {
        self.strike("slow down", follower, |cluster, id| {
            cluster.slow_down(id, SLOW_FOLLOWER_DELAY)
        })?;
        self.pause(2 * self.beat())?;
        self.mend("speed up", follower, |cluster, id| {
            cluster.slow_down(id, Duration::ZERO)
        })
    }

    /// What the leader acknowledges by itself in that beat exists nowhere else.
    fn isolate_leader(&mut self, leader: NodeId) -> Result<(), Error> {
        self.strike("isolate", &[leader], Cluster::isolate)?;
        self.pause(self.beat())?;
        self.strike("kill", &[leader], Cluster::kill)?;
        self.require_deposed(&[leader])?;
        self.cluster.reconnect(leader)?;
        self.pause(self.beat())?;
        self.mend("start", &[leader], Cluster::start)
    }

    fn restart_in_turn(&mut self, replicas: &[NodeId]) -> Result<(), Error> {
        for &id in replicas {
            self.stop(&[id])?;
            self.mend("start", &[id], Cluster::start)?;
            if !self.recover()? {
                break;
            }
            self.pause(self.beat() / replicas.len() as u32)?;
        }
        Ok(())
    }

    fn cut_all_power(&mut self) -> Result<(), Error> {
        let brokers: Vec<_> = self.cluster.brokers().map(|node| node.id()).collect();
        self.cut_power(&brokers)?;
        self.pause(self.beat())?;
        self.mend("start", &brokers, Cluster::start)
    }

    /// With min ISR 1 the lone leader goes on acknowledging; with 2 it refuses.
    fn shrink_then_lose_leader(
        &mut self,
        leader: NodeId,
        followers: &[NodeId],
    ) -> Result<(), Error> {
        self.fall_behind(followers)?;
        self.strike("kill and wipe", &[leader], Cluster::wipe)?;
        self.mend("thaw", followers, Cluster::thaw)?;
        self.await_successor(&[leader])?;
        self.mend("start", &[leader], Cluster::start)?;
        self.force_election_if_stuck()
    }

    /// An unclean election makes the stale replica the truth; otherwise writes wait for the others.
    fn return_stale(&mut self, replicas: &[NodeId]) -> Result<(), Error> {
        let (current, stale) = replicas.split_at(replicas.len() - 1);
        self.fall_behind(stale)?;
        self.strike("kill", current, Cluster::kill)?;
        self.mend("thaw", stale, Cluster::thaw)?;
        self.await_successor(current)?;
        self.mend("start", current, Cluster::start)
    }

    fn drop_acks(&mut self) -> Result<(), Error> {
        for _ in 0..ACK_DROPS {
            self.watch.record(EventKind::Fault, "drop acks".to_owned());
            self.cluster.drop_acks()?;
            self.pause(2 * self.beat() / ACK_DROPS)?;
        }
        Ok(())
    }

    /// When the only replica that may lead has lost its disk, a partition can stay offline for good.
    /// This does what its operator would have to, so that the audit can count what is gone.
    fn force_election_if_stuck(&mut self) -> Result<(), Error> {
        let brokers = self.cluster.brokers().count();
        self.wait_up_to(self.patience(), |view| view.live_brokers == brokers)?;
        if self
            .wait_up_to(2 * self.session_timeout, |view| view.leader.is_some())?
            .is_some()
        {
            return Ok(());
        }
        self.watch
            .record(EventKind::Heal, "force an unclean election".to_owned());
        self.notes.push(
            "The partition stayed offline with every broker back, until the lab forced an unclean \
             election as an operator would have to."
                .to_owned(),
        );
        let mut admin = client::Cluster::connect(&self.cluster.bootstrap())?;
        admin.elect_leaders(Election::Unclean, None)?;
        Ok(())
    }

    /// Freezes followers until they are out of the ISR, and a beat longer.
    fn fall_behind(&mut self, followers: &[NodeId]) -> Result<(), Error> {
        self.strike("freeze", followers, Cluster::freeze)?;
        self.require_out_of_isr(followers)?;
        self.pause(self.beat())
    }

    fn return_after_failover(&mut self, leader: NodeId, pause: Duration) -> Result<(), Error> {
        self.require_deposed(&[leader])?;
        self.pause(pause)?;
        self.mend("start", &[leader], Cluster::start)
    }

    /// Gives replicas that were just thawed the time to be elected, if the settings allow it.
    fn await_successor(&mut self, dead: &[NodeId]) -> Result<(), Error> {
        self.require_deposed(dead)?;
        let leads = |id: NodeId| !dead.contains(&id);
        if self
            .wait_up_to(self.session_timeout, |view| view.leader.is_some_and(leads))?
            .is_some()
        {
            self.pause(self.beat())?;
        }
        Ok(())
    }
}
