//! Which event loop serves a connection's Produce and Fetch requests.
//!
//! Connections are assigned to the loops round robin. One that keeps to another loop's partitions moves
//! there, which takes the copy and the thread hop out of its way.

use std::time::{Duration, Instant};

use acklog_replication::replica::LoopId;

use crate::core::partitions::Owners;

/// Requests in a row for one other loop, after which a connection moves. It doubles with each
/// move, so that a producer that changes partitions now and then does not keep moving.
const FIRST_STREAK: u32 = 8;
const LONGEST_STREAK: u32 = 4_096;
/// A connection moves only with no request in progress, so later ones wait for the replies. Past
/// this, it stays instead.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(crate) struct LoopAffinity {
    chosen: Option<LoopId>,
    /// Another loop, and how many requests in a row were for it alone.
    streak: Option<(LoopId, u32)>,
    moves: u32,
    drain_by: Option<Instant>,
}

/// What to do before the next request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Stay,
    MoveTo(LoopId),
    /// Ask again after each reply, and at this time.
    Drain(Instant),
}

impl LoopAffinity {
    #[inline]
    pub(crate) fn place(
        &mut self,
        here: LoopId,
        assign: impl FnOnce() -> LoopId,
        is_drained: bool,
        now: Instant,
    ) -> Placement {
        let chosen = *self.chosen.get_or_insert_with(assign);
        if chosen == here {
            return Placement::Stay;
        }
        match self.drain_by.take().unwrap_or(now + DRAIN_TIMEOUT) {
            _ if is_drained => Placement::MoveTo(chosen),
            at if now < at => Placement::Drain(*self.drain_by.insert(at)),
            _ => {
                self.chosen = Some(here);
                Placement::Stay
            }
        }
    }

    /// Counts a request that was served on the chosen loop.
    #[inline]
    pub(crate) fn record_request(&mut self, owners: Owners) {
        let earlier = self.streak.take();
        if let Owners::One(owner) = owners
            && Some(owner) != self.chosen
        {
            let earlier = earlier.filter(|&(other, _)| other == owner);
            let streak = earlier.map_or(0, |(_, streak)| streak) + 1;
            if streak < FIRST_STREAK << self.moves {
                self.streak = Some((owner, streak));
            } else {
                self.chosen = Some(owner);
                self.moves += u32::from(streak < LONGEST_STREAK);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: LoopId = LoopId(0);
    const B: LoopId = LoopId(1);
    const C: LoopId = LoopId(2);

    /// Where a connection that starts at `A` is after these requests, and how often it has moved.
    fn follow(requests: impl IntoIterator<Item = Owners>) -> (LoopId, usize) {
        let (mut affinity, mut here, mut moves) = (LoopAffinity::default(), A, 0);
        for owners in requests {
            if let Placement::MoveTo(to) = affinity.place(here, || A, true, Instant::now()) {
                (here, moves) = (to, moves + 1);
            }
            affinity.record_request(owners);
        }
        (here, moves)
    }

    #[test]
    fn only_a_connection_that_keeps_to_one_other_loop_moves() {
        assert_eq!(follow([Owners::One(B); 100]), (B, 1));
        assert_eq!(follow([Owners::Several; 100]), (A, 0));
        assert_eq!(follow([B, C].map(Owners::One).repeat(50)), (A, 0));
    }

    #[test]
    fn one_that_keeps_changing_its_mind_comes_to_rest() {
        let there_and_back = [[Owners::One(B); 100], [Owners::One(A); 100]].concat();
        assert_eq!(follow(there_and_back.repeat(50)).1, 4);
    }

    #[test]
    fn one_whose_replies_are_stuck_is_served_where_it_is() {
        let (mut affinity, now) = (LoopAffinity::default(), Instant::now());
        let later = now + DRAIN_TIMEOUT;
        assert_eq!(affinity.place(A, || B, false, now), Placement::Drain(later));
        assert_eq!(affinity.place(A, || B, false, later), Placement::Stay);
        assert_eq!(affinity.place(A, || B, true, later), Placement::Stay);
    }
}
