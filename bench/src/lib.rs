//! Criterion benchmarks for acklog.
