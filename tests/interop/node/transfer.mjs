// The loop that test_transactions.py describes, with kafkajs.

import process from "node:process";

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
  await transaction.send({ topic: "ledger", messages });
  const partitions = [{ partition, offset: String(Number(orders.at(-1).offset) + 1) }];
  await transaction.sendOffsets({ consumerGroupId: "bank", topics: [{ topic: "orders", partitions }] });
  await transaction.commit();
  process.stdout.write("committed\n");
}

async function run(producer, consumer) {
  await producer.connect();
  // This ends what an earlier run left open. kafkajs does not wait for that when it reads offsets.
  await (await producer.transaction()).abort();
  await consumer.connect();
  await consumer.subscribe({ topic: "orders", fromBeginning: true });
  await new Promise((_, fail) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
    let failed = false;
    const eachBatch = async ({ batch: { partition, messages } }) => {
      for (let at = 0; at < messages.length && !failed; at += 5) {
        await transfer(producer, partition, messages.slice(at, at + 5)).catch((error) => {
          failed = true;
          fail(error);
        });
      }
    };
    consumer.run({ autoCommit: false, eachBatch }).catch(fail);
  });
}

for (;;) {
  const producer = kafka.producer({ transactionalId, maxInFlightRequests: 1, idempotent: true });
  const retry = { restartOnFailure: async () => false };
  const consumer = kafka.consumer({ groupId: "bank", maxWaitTimeInMs: 100, sessionTimeout: 6000, retry });
  await run(producer, consumer).catch((error) => process.stdout.write(`restart ${error}\n`));
  await Promise.allSettled([consumer.disconnect(), producer.disconnect()]);
}
