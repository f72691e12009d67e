//! ISR replication and the Raft controller as state machines, with their TCP transport and a simulator.
