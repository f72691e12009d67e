//! What both ends of a Kafka connection share: framing, length guards, properties files and a lean client.
