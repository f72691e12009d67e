//! The acklog server process: event loop, Kafka's API, consumer groups and settings.
