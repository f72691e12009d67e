//! A read-process-write loop. Each transaction takes the next position of its input, writes to a
//! few partitions, and commits the position after it.
//!
//! Now and then it aborts, stalls past its timeout, or starts again in the middle of a transaction.
//! Two that share an id fence each other.

use acklog_engine::batch::Outcome;
use kafka_protocol::ResponseError;

use super::io::Phase;
use super::router::Router;
use super::transaction::{Protocol, Session, Step};
use crate::ids::Time;

/// The longest pause between two transactions.
const PAUSE: Time = 1_200_000;

/// Ends once the cluster has healed and it has committed.
pub async fn run(mut router: Router, mut session: Session) {
    while work_as_one_instance(&mut router, &mut session).await != Ok(true) {
        let pause = router.random.u64(..PAUSE);
        router.io.sleep(pause).await;
    }
}

/// Returns whether its work is done.
async fn work_as_one_instance(
    router: &mut Router,
    session: &mut Session,
) -> Result<bool, ResponseError> {
    session.take(Step::Init, router).await?;
    // The older protocol would take a stray request for part of the next transaction.
    while session.protocol == Protocol::Newer || !session.has_stray_request {
        let phase = router.io.phase();
        let outcome = match fill_a_transaction(router, session).await {
            Ok(()) if phase > Phase::Running => Outcome::Commit,
            Ok(()) => match router.random.u8(..16) {
                0 => return Ok(false),
                1..4 => Outcome::Abort,
                luck => {
                    let longest = if luck == 4 {
                        2 * session.timeout
                    } else {
                        PAUSE / 4
                    };
                    let pause = router.random.u64(..longest);
                    router.io.idle(pause).await;
                    Outcome::Commit
                }
            },
            Err(error) => {
                session.take(Step::End(Outcome::Abort), router).await?;
                return Err(error);
            }
        };
        session.take(Step::End(outcome), router).await?;
        if phase == Phase::Healed {
            return Ok(true);
        }
        let pause = router.random.u64(..PAUSE);
        router.io.idle(pause).await;
    }
    Ok(false)
}

async fn fill_a_transaction(
    router: &mut Router,
    session: &mut Session,
) -> Result<(), ResponseError> {
    session.take(Step::ReadPosition, router).await?;
    let mut steps = Vec::new();
    for _ in 0..router.random.usize(1..=3) {
        let index = router.random.usize(..router.target.partitions.len());
        steps.extend([Step::Add(index), Step::Prepare(index), Step::Send]);
    }
    let place = if router.random.bool() { 0 } else { steps.len() };
    steps.insert(place, Step::Advance);
    for step in steps {
        session.take(step, router).await?;
    }
    Ok(())
}
