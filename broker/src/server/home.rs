//! Which event loop serves a connection's Produce and Fetch requests.
//!
//! Connections are dealt to the loops in turn. One that keeps to another loop's partitions moves
//! there, which takes the copy and the thread hop out of its way.

use std::time::{Duration, Instant};

use acklog_replication::replica::LoopId;

use crate::api::notes::Owners;

/// Requests in a row for one other loop, after which a connection moves. It doubles with each
/// move, so that a producer that changes partitions now and then does not keep moving.
const FIRST_STREAK: u32 = 8;
const LONGEST_STREAK: u32 = 4_096;
/// A connection moves only with no request in progress, so later ones wait for the replies. Past
/// this, it stays instead.
const DRAIN_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Home {
    chosen: Option<LoopId>,
    /// Another loop, and how many requests in a row were for it alone.
    streak: Option<(LoopId, u32)>,
    moves: u32,
    drain_by: Option<Instant>,
}

/// What to do before the next request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    Stay,
    MoveTo(LoopId),
    /// Ask again after each reply, and at this time.
    Drain(Instant),
}

impl Home {
    #[inline]
    pub(super) fn advise(
        &mut self,
        here: LoopId,
        deal: impl FnOnce() -> LoopId,
        is_drained: bool,
        now: Instant,
    ) -> Advice {
        let home = *self.chosen.get_or_insert_with(deal);
        if home == here {
            return Advice::Stay;
        }
        match self.drain_by.take().unwrap_or(now + DRAIN_PATIENCE) {
            _ if is_drained => Advice::MoveTo(home),
            at if now < at => Advice::Drain(*self.drain_by.insert(at)),
            _ => {
                self.chosen = Some(here);
                Advice::Stay
            }
        }
    }

    /// Counts a request that was served at home.
    #[inline]
    pub(super) fn note(&mut self, owners: Owners) {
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
        let (mut home, mut here, mut moves) = (Home::default(), A, 0);
        for owners in requests {
            if let Advice::MoveTo(to) = home.advise(here, || A, true, Instant::now()) {
                (here, moves) = (to, moves + 1);
            }
            home.note(owners);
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
        let (mut home, now) = (Home::default(), Instant::now());
        let later = now + DRAIN_PATIENCE;
        assert_eq!(home.advise(A, || B, false, now), Advice::Drain(later));
        assert_eq!(home.advise(A, || B, false, later), Advice::Stay);
        assert_eq!(home.advise(A, || B, true, later), Advice::Stay);
    }
}
