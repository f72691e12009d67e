//! A segmented, memory-mapped log of Kafka record batches.
