//! Where new replicas go: on active brokers first, across racks, and evenly.

use crate::metadata::{Broker, BrokerId, Image, Partition};

/// Places the partitions of one request, counting each toward the next.
pub(super) struct Placer {
    brokers: Vec<Load>,
}

struct Load {
    id: BrokerId,
    is_active: bool,
    rack: Option<String>,
    in_topic: Share,
    in_cluster: Share,
    /// For each broker, how many of this one's partitions it would take over.
    successors: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Share {
    leaders: usize,
    replicas: usize,
}

impl Placer {
    pub fn new(image: &Image) -> Self {
        let load = |(&id, broker): (&BrokerId, &Broker)| Load {
            id,
            is_active: image.is_active(id),
            rack: broker.registration.rack.clone(),
            in_topic: Share::default(),
            in_cluster: Share::default(),
            successors: vec![0; image.brokers().len()],
        };
        let mut placer = Self {
            brokers: image.brokers().iter().map(load).collect(),
        };
        for (_, partition) in image.partitions() {
            placer.count(&partition.replicas, |load| &mut load.in_cluster);
            placer.count_successor(&partition.replicas);
        }
        placer
    }

    /// Replicas for `count` more partitions of a topic. There must be `factor` brokers.
    pub fn place(
        &mut self,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Vec<Vec<BrokerId>> {
        for load in &mut self.brokers {
            load.in_topic = Share::default();
        }
        for partition in existing {
            self.count(&partition.replicas, |load| &mut load.in_topic);
        }
        // All leaders are counted first, so that followers even out what the leaders leave.
        let leaders: Vec<usize> = (0..count).map(|_| self.pick_leader()).collect();
        let place = |leader| {
            let mut chosen = self.pick_followers(vec![leader], factor);
            // The second replica inherits the leadership, so a failure spreads over all the others.
            let successors = &self.brokers[leader].successors;
            chosen[1..].sort_by_key(|&i| (!self.brokers[i].is_active, successors[i]));
            let replicas = self.ids(&chosen);
            self.count_successor(&replicas);
            replicas
        };
        leaders.into_iter().map(place).collect()
    }

    /// Adds followers to `replicas`, which must be on registered brokers, up to `factor`.
    pub fn extend(&mut self, replicas: &[BrokerId], factor: usize) -> Vec<BrokerId> {
        let present = replicas.iter().filter_map(|&id| self.index_of(id));
        let chosen = self.pick_followers(present.collect(), factor);
        self.ids(&chosen)
    }

    fn ids(&self, indexes: &[usize]) -> Vec<BrokerId> {
        indexes.iter().map(|&i| self.brokers[i].id).collect()
    }

    fn pick_leader(&mut self) -> usize {
        let leader = self.least(|_, load| {
            let (topic, cluster) = (load.in_topic, load.in_cluster);
            (
                !load.is_active,
                topic.leaders,
                cluster.leaders,
                cluster.replicas,
            )
        });
        let load = &mut self.brokers[leader];
        for share in [&mut load.in_topic, &mut load.in_cluster] {
            share.leaders += 1;
            share.replicas += 1;
        }
        leader
    }

    fn pick_followers(&mut self, mut chosen: Vec<usize>, factor: usize) -> Vec<usize> {
        let leader = chosen[0];
        while chosen.len() < factor {
            let follower = self.least(|index, load| {
                let racks = chosen.iter().map(|&other| &self.brokers[other].rack);
                let neighbours = racks.filter(|rack| rack.is_some() && **rack == load.rack);
                let count = self.brokers.len();
                (
                    chosen.contains(&index),
                    !load.is_active,
                    neighbours.count(),
                    load.in_topic.replicas,
                    load.in_cluster.replicas,
                    self.brokers[leader].successors[index],
                    (index + count - leader) % count,
                )
            });
            self.brokers[follower].in_topic.replicas += 1;
            self.brokers[follower].in_cluster.replicas += 1;
            chosen.push(follower);
        }
        chosen
    }

    fn least<K: Ord>(&self, key: impl Fn(usize, &Load) -> K) -> usize {
        let least = (0..self.brokers.len()).min_by_key(|&index| key(index, &self.brokers[index]));
        least.expect("a cluster with brokers")
    }

    fn count(&mut self, replicas: &[BrokerId], share: impl Fn(&mut Load) -> &mut Share) {
        for (position, &id) in replicas.iter().enumerate() {
            if let Some(index) = self.index_of(id) {
                let share = share(&mut self.brokers[index]);
                share.leaders += usize::from(position == 0);
                share.replicas += 1;
            }
        }
    }

    fn count_successor(&mut self, replicas: &[BrokerId]) {
        if let [leader, successor, ..] = *replicas
            && let (Some(leader), Some(successor)) =
                (self.index_of(leader), self.index_of(successor))
        {
            self.brokers[leader].successors[successor] += 1;
        }
    }

    fn index_of(&self, id: BrokerId) -> Option<usize> {
        self.brokers.binary_search_by_key(&id, |load| load.id).ok()
    }
}
