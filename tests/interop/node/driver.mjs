// Puts kafkajs behind the command line that clients.py describes.

import process from "node:process";
import { createInterface } from "node:readline";

import kafkajs from "kafkajs";

const [action, bootstrap, topic, ...pairs] = process.argv.slice(2);
const options = Object.fromEntries(pairs.map((pair) => pair.split("=")));
const kafka = new kafkajs.Kafka({ brokers: bootstrap.split(","), logLevel: kafkajs.logLevel.NOTHING });

async function produce() {
  const acks = options.acks === "all" ? -1 : Number(options.acks);
  const { None, GZIP } = kafkajs.CompressionTypes;
  const compression = { none: None, gzip: GZIP }[options["compression.type"]];
  const producer = kafka.producer({ idempotent: acks === -1 });
  await producer.connect();
  for await (const line of createInterface({ input: process.stdin })) {
    const [key, value] = line.split("\t");
    const messages = [{ key, value: value || null, headers: { origin: "interop" } }];
    await producer.send({ topic, acks, compression, messages });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId: options["group.id"], maxWaitTimeInMs: 500 });
  process.on("SIGTERM", () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ message: { key, value, headers } }) => {
      const shown = Object.entries(headers).map((header) => header.join("="));
      process.stdout.write(`${key}\t${value ?? "NULL"}\t${shown.join(",")}\n`);
    },
  });
}

await { produce, consume }[action]();
