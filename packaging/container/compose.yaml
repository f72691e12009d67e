# Three nodes, each a broker and a voter. From the host: localhost:19092,localhost:29092,localhost:39092.
# From another service of this file: acklog-1:9092,acklog-2:9092,acklog-3:9092.
name: acklog

x-node: &node
  image: acklog
  build:
    context: ../..
    dockerfile: Containerfile
  # On SIGTERM a node hands its partitions over and syncs its logs.
  stop_grace_period: 3m

x-settings: &settings
  KAFKA_LISTENERS: INTERNAL://:9092,CONTROLLER://:9093,HOST://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@acklog-1:9093,2@acklog-2:9093,3@acklog-3:9093
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

services:
  acklog-1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://acklog-1:9092,HOST://localhost:19092
    ports: ["127.0.0.1:19092:9094"]
    volumes: ["data-1:/var/lib/kafka/data"]
  acklog-2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://acklog-2:9092,HOST://localhost:29092
    ports: ["127.0.0.1:29092:9094"]
    volumes: ["data-2:/var/lib/kafka/data"]
  acklog-3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://acklog-3:9092,HOST://localhost:39092
    ports: ["127.0.0.1:39092:9094"]
    volumes: ["data-3:/var/lib/kafka/data"]

volumes:
  data-1:
  data-2:
  data-3:
