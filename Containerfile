# docs/run/containers.md says how to use this image.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && strip -o /acklog target/release/acklog

FROM ${BASE}
# The same user id and folders as apache/kafka, so that its volumes and mounts fit.
RUN useradd --uid 1000 --no-create-home acklog \
    && install -d -o acklog -g root -m 770 /var/lib/kafka/data
COPY --from=build /acklog /usr/local/bin/acklog
COPY packaging/container/run packaging/container/ready /etc/kafka/docker/
USER 1000
VOLUME /var/lib/kafka/data
EXPOSE 9092
HEALTHCHECK --interval=2s --start-period=5m CMD ["/etc/kafka/docker/ready"]
CMD ["/etc/kafka/docker/run"]
