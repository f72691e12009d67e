// The loop that test_transactions.py describes, with kafkajs.

import process from "node:process";
import { fileURLToPath } from "node:url";
import { Worker, isMainThread } from "node:worker_threads";

import kafkajs from "kafkajs";

const [bootstrap, transactionalId] = process.argv.slice(2);
const kafka = new kafkajs.Kafka({ brokers: bootstrap.split(","), logLevel: kafkajs.logLevel.NOTHING });

async function transfer(producer, partition, orders) {
  const aborted = await producer.transaction();
  await aborted.send({ topic: "ledger", messages: [{ key: "aborted", value: "1000000" }] });
  await aborted.abort();

  const transaction = await producer.transaction();
  const messages = orders.flatMap(({ value }) => [
    { key: `from-${value}`, value: `-${value}` },
    { key: `to-${value}`, value },
  ]);
  // One at a time. When kafkajs retries a send it skips the brokers that have answered, so it drops
  // the messages of a partition that has moved to one of those.
  for (const message of messages) {
    await transaction.send({ topic: "ledger", messages: [message] });
  }
  const partitions = [{ partition, offset: String(Number(orders.at(-1).offset) + 1) }];
  await transaction.sendOffsets({ consumerGroupId: "bank", topics: [{ topic: "orders", partitions }] });
  await transaction.commit();
  process.stdout.write("committed\n");
}

async function run() {
  const producer = kafka.producer({ transactionalId, maxInFlightRequests: 1, retry: { retries: 5 } });
  await producer.connect();
  // This ends what an earlier run left open. kafkajs does not wait for that when it reads offsets.
  await (await producer.transaction()).abort();
  const consumer = kafka.consumer({ groupId: "bank", maxWaitTimeInMs: 100, sessionTimeout: 6000 });
  await consumer.connect();
  await consumer.subscribe({ topic: "orders", fromBeginning: true });
  await new Promise((_, fail) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
    const eachBatch = async ({ batch: { partition, messages } }) => {
      for (let at = 0; at < messages.length; at += 5) {
        // It never returns after a failure, or kafkajs would go on to the next batch.
        await new Promise((done) => transfer(producer, partition, messages.slice(at, at + 5)).then(done, fail));
      }
    };
    consumer.run({ autoCommit: false, eachBatch }).catch(fail);
  });
}

// Each run has a thread of its own, which takes all its connections and retries with it.
function start() {
  new Worker(fileURLToPath(import.meta.url), { argv: [bootstrap, transactionalId] }).on("error", (error) => {
    process.stdout.write(`restart ${error}\n`);
    start();
  });
}

await (isMainThread ? start : run)();
