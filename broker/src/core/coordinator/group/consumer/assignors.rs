//! The server-side assignors.

use std::collections::{BTreeMap, BTreeSet};

use acklog_replication::metadata::{PartitionId, TopicId};

use crate::core::coordinator::group::records::Assignment;

/// One pass balances equal subscriptions. Unequal ones settle in a few, and each pass only helps.
const MAX_BALANCING_PASSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    /// Balance first, and then the fewest moves.
    Uniform,
    /// Contiguous ranges of each topic, so that equal partition numbers meet on one member.
    Range,
}

/// The subscribed topics, each with its number of partitions.
pub(super) type Subscription = BTreeMap<TopicId, i32>;

pub(super) struct Subscriber<'a> {
    /// Its place among the group's distinct subscriptions.
    pub(super) subscription: usize,
    pub(super) target: &'a Assignment,
}

/// Topics that have the same subscribers, so that their partitions are interchangeable.
struct Pool {
    topics: Vec<(TopicId, i32)>,
    subscribers: Vec<usize>,
}

impl Assignor {
    pub(crate) const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// The new target of each member.
    pub(super) fn assign(
        self,
        subscriptions: &[Subscription],
        members: &[Subscriber<'_>],
    ) -> Vec<Assignment> {
        let pools = pools(subscriptions, members);
        match self {
            Self::Uniform => uniform(&pools, members),
            Self::Range => range(&pools, members.len()),
        }
    }
}

/// Those with the least choice of members come first.
fn pools(subscriptions: &[Subscription], members: &[Subscriber<'_>]) -> Vec<Pool> {
    let mut subscriptions_of: BTreeMap<(TopicId, i32), Vec<usize>> = BTreeMap::new();
    for (place, subscription) in subscriptions.iter().enumerate() {
        for (&topic, &size) in subscription {
            subscriptions_of
                .entry((topic, size))
                .or_default()
                .push(place);
        }
    }
    let mut topics_of: BTreeMap<Vec<usize>, Vec<(TopicId, i32)>> = BTreeMap::new();
    for (topic, places) in subscriptions_of {
        topics_of.entry(places).or_default().push(topic);
    }
    let mut members_of = vec![Vec::new(); subscriptions.len()];
    for (place, member) in members.iter().enumerate() {
        members_of[member.subscription].push(place);
    }
    let pool = |(places, topics): (Vec<usize>, _)| {
        let mut subscribers: Vec<usize> = places
            .iter()
            .flat_map(|&at| &members_of[at])
            .copied()
            .collect();
        subscribers.sort_unstable();
        Pool {
            topics,
            subscribers,
        }
    };
    let mut pools: Vec<Pool> = topics_of.into_iter().map(pool).collect();
    pools.sort_by_key(|pool| pool.subscribers.len());
    pools
}

fn range(pools: &[Pool], members: usize) -> Vec<Assignment> {
    let mut targets = vec![Assignment::new(); members];
    for Pool {
        topics,
        subscribers,
    } in pools
    {
        for &(topic, size) in topics {
            let (share, extra) = (
                size as usize / subscribers.len(),
                size as usize % subscribers.len(),
            );
            let mut partitions = (0..size).map(|index| PartitionId { topic, index });
            for (place, &member) in subscribers.iter().enumerate().take(size as usize) {
                targets[member]
                    .extend(partitions.by_ref().take(share + usize::from(place < extra)));
            }
        }
    }
    targets
}

/// The partitions of one pool, by member.
type Holdings = BTreeMap<usize, Vec<PartitionId>>;

fn uniform(pools: &[Pool], members: &[Subscriber<'_>]) -> Vec<Assignment> {
    let owners: BTreeMap<PartitionId, usize> = (members.iter().enumerate())
        .flat_map(|(place, member)| {
            member
                .target
                .iter()
                .map(move |&partition| (partition, place))
        })
        .collect();
    let mut loads = vec![0; members.len()];
    let mut shares: Vec<_> = pools
        .iter()
        .map(|pool| keep(pool, &owners, &mut loads))
        .collect();
    for _ in 0..MAX_BALANCING_PASSES {
        let mut has_changed = false;
        for (pool, (held, free)) in pools.iter().zip(&mut shares) {
            has_changed |= balance(pool, held, free, &mut loads);
        }
        if !has_changed {
            break;
        }
    }
    let mut targets = vec![Assignment::new(); members.len()];
    for (member, partitions) in shares.into_iter().flat_map(|(held, _)| held) {
        targets[member].extend(partitions);
    }
    targets
}

/// Leaves each partition with its owner, if that still subscribes. Also returns the others.
fn keep(
    pool: &Pool,
    owners: &BTreeMap<PartitionId, usize>,
    loads: &mut [usize],
) -> (Holdings, Vec<PartitionId>) {
    let (mut held, mut free) = (Holdings::new(), Vec::new());
    for &(topic, size) in &pool.topics {
        for partition in (0..size).map(|index| PartitionId { topic, index }) {
            match owners.get(&partition) {
                Some(&owner) if pool.subscribers.binary_search(&owner).is_ok() => {
                    held.entry(owner).or_default().push(partition);
                    loads[owner] += 1;
                }
                _ => free.push(partition),
            }
        }
    }
    // Partitions move from the back, so a newcomer gets some of every topic.
    held.values_mut()
        .for_each(|partitions| partitions.sort_by_key(|partition| partition.index));
    free.reverse();
    (held, free)
}

/// Gives the least loaded subscriber the free partitions, and then those of the most loaded.
fn balance(
    pool: &Pool,
    held: &mut Holdings,
    free: &mut Vec<PartitionId>,
    loads: &mut [usize],
) -> bool {
    let mut takers = BTreeSet::from_iter(
        pool.subscribers
            .iter()
            .map(|&member| (loads[member], member)),
    );
    let holders = held.iter().filter(|(_, partitions)| !partitions.is_empty());
    let mut givers = BTreeSet::from_iter(holders.map(|(&member, _)| (loads[member], member)));
    let mut has_changed = false;
    while let Some(&(least, taker)) = takers.first() {
        let giver = givers
            .last()
            .filter(|&&(most, _)| free.is_empty() && most > least + 1)
            .map(|&(_, giver)| giver);
        let source = giver.and_then(|giver| held.get_mut(&giver)).unwrap_or(free);
        let Some(partition) = source.pop() else {
            break;
        };
        held.entry(taker).or_default().push(partition);
        for (member, change) in giver
            .map(|giver| (giver, -1))
            .into_iter()
            .chain([(taker, 1)])
        {
            takers.remove(&(loads[member], member));
            givers.remove(&(loads[member], member));
            loads[member] = loads[member].wrapping_add_signed(change);
            takers.insert((loads[member], member));
            givers.extend((!held[&member].is_empty()).then_some((loads[member], member)));
        }
        has_changed = true;
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscription(topics: &[(u128, i32)]) -> Subscription {
        let entry = |&(id, size): &(u128, i32)| (TopicId(uuid::Uuid::from_u128(id)), size);
        topics.iter().map(entry).collect()
    }

    fn assign(
        assignor: Assignor,
        subscriptions: &[Subscription],
        members: &[(usize, Assignment)],
    ) -> Vec<Assignment> {
        let members = members.iter().map(|(subscription, target)| Subscriber {
            subscription: *subscription,
            target,
        });
        assignor.assign(subscriptions, &Vec::from_iter(members))
    }

    #[test]
    fn uniform_balances_with_the_fewest_moves() {
        let topics = [subscription(&[(1, 17), (2, 5), (3, 38)])];
        let mut members: Vec<(usize, Assignment)> = Vec::new();
        for count in 1..=70 {
            members.push((0, Assignment::new()));
            let targets = assign(Assignor::Uniform, &topics, &members);
            assert!(
                targets
                    .iter()
                    .all(|target| (60 / count..=60_usize.div_ceil(count)).contains(&target.len()))
            );
            let lost = members
                .iter()
                .zip(&targets)
                .map(|((_, old), new)| old.difference(new).count());
            assert_eq!(lost.sum::<usize>(), if count == 1 { 0 } else { 60 / count });
            members = targets.into_iter().map(|target| (0, target)).collect();
        }
    }

    #[test]
    fn range_puts_equal_partition_numbers_on_one_member() {
        let members = vec![(0, Assignment::new()); 3];
        let targets = assign(
            Assignor::Range,
            &[subscription(&[(1, 4), (2, 4)])],
            &members,
        );
        let indexes =
            |target: &Assignment| Vec::from_iter(target.iter().map(|partition| partition.index));
        assert_eq!(
            Vec::from_iter(targets.iter().map(indexes)),
            [vec![0, 1, 0, 1], vec![2, 2], vec![3, 3]]
        );
    }

    #[test]
    fn every_partition_goes_to_one_subscriber_whatever_the_subscriptions() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let topics: Vec<_> = (0..5).map(|id| (id, rng.i32(1..12))).collect();
            let mut targets = vec![Assignment::new(); 6];
            for assignor in [Assignor::Range, Assignor::Uniform, Assignor::Uniform] {
                let mut pick = |_| {
                    subscription(&Vec::from_iter(
                        topics.iter().copied().filter(|_| rng.bool()),
                    ))
                };
                let subscriptions: Vec<_> = (0..3).map(&mut pick).collect();
                let members = Vec::from_iter(
                    targets
                        .into_iter()
                        .enumerate()
                        .map(|(at, old)| (at % 3, old)),
                );
                targets = assign(assignor, &subscriptions, &members);
                let subscribed = Subscription::from_iter(
                    subscriptions
                        .iter()
                        .flatten()
                        .map(|(&id, &size)| (id, size)),
                );
                let all = Assignment::from_iter(targets.iter().flatten().copied());
                assert_eq!(
                    all.len(),
                    subscribed.values().sum::<i32>() as usize,
                    "seed {seed}"
                );
                assert_eq!(all.len(), targets.iter().flatten().count(), "seed {seed}");
                for (at, target) in targets.iter().enumerate() {
                    for partition in target {
                        let subscribes = |member: usize| {
                            subscriptions[member % 3].contains_key(&partition.topic)
                        };
                        let is_needier = |other: usize| {
                            subscribes(other) && targets[other].len() + 1 < target.len()
                        };
                        assert!(subscribes(at), "seed {seed}");
                        assert!(
                            assignor == Assignor::Range || !(0..6).any(is_needier),
                            "seed {seed}"
                        );
                    }
                }
            }
        }
    }
}
