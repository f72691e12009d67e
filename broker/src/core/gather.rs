//! Collects the answers to a request whose parts run on several event loops.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use acklog_replication::replica::LoopId;

use super::ids::ConnectionId;

/// Where one part's answer goes. Each must be used exactly once.
pub struct Responder<Answer> {
    pub(crate) origin: LoopId,
    key: Key,
    part: usize,
    answer: PhantomData<fn(Answer)>,
}

type Key = (ConnectionId, u64);
type Finish<State, Answer> = Box<dyn FnOnce(&mut State, Vec<Answer>) + Send>;

/// The requests of one loop that still wait for parts.
#[derive(Default)]
pub(crate) struct Gathers {
    open: BTreeMap<Key, Box<dyn Any + Send>>,
    serials: u64,
}

struct Gather<State, Answer> {
    answers: Vec<Option<Answer>>,
    missing: usize,
    finish: Finish<State, Answer>,
}

impl Gathers {
    /// Gives a responder for each of `parts`, of which there must be one at least.
    pub(crate) fn open<State: 'static, Answer: Send + 'static>(
        &mut self,
        origin: LoopId,
        connection: ConnectionId,
        parts: usize,
        finish: Finish<State, Answer>,
    ) -> impl Iterator<Item = Responder<Answer>> + use<State, Answer> {
        self.serials += 1;
        let key = (connection, self.serials);
        let gather = Gather {
            answers: (0..parts).map(|_| None).collect(),
            missing: parts,
            finish,
        };
        self.open.insert(key, Box::new(gather));
        (0..parts).map(move |part| Responder {
            origin,
            key,
            part,
            answer: PhantomData,
        })
    }

    /// After the last answer, returns what finishes the request, and the answers in order.
    pub(crate) fn add<State: 'static, Answer: 'static>(
        &mut self,
        responder: Responder<Answer>,
        answer: Answer,
    ) -> Option<(Finish<State, Answer>, Vec<Answer>)> {
        let gather: &mut Gather<State, Answer> =
            self.open.get_mut(&responder.key)?.downcast_mut()?;
        let earlier = gather.answers[responder.part].replace(answer);
        assert!(earlier.is_none(), "a part is answered once");
        gather.missing -= 1;
        if gather.missing > 0 {
            return None;
        }
        let gather: Box<Gather<State, Answer>> =
            self.open.remove(&responder.key)?.downcast().ok()?;
        Some((
            gather.finish,
            gather.answers.into_iter().flatten().collect(),
        ))
    }

    /// Forgets a closed connection's request. Late answers are dropped.
    pub(crate) fn cancel(&mut self, connection: ConnectionId) {
        let keys = (connection, 0)..=(connection, u64::MAX);
        self.open.extract_if(keys, |_, _| true).for_each(drop);
    }
}

impl<Answer> Clone for Responder<Answer> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Answer> Copy for Responder<Answer> {}

impl<Answer> fmt::Debug for Responder<Answer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} of {:?}", self.part, self.key)
    }
}
