"""The loop that test_transactions.py describes, with aiokafka."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def run(bootstrap: str, transactional_id: str) -> None:
    reading = {"group_id": "bank", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
    async with (
        AIOKafkaProducer(
            bootstrap_servers=bootstrap, transactional_id=transactional_id
        ) as producer,
        AIOKafkaConsumer("orders", bootstrap_servers=bootstrap, **reading) as consumer,
    ):
        while True:
            fetched = await consumer.getmany(timeout_ms=100, max_records=5)
            for partition, orders in fetched.items():
                await producer.begin_transaction()
                await producer.send_and_wait("ledger", b"1000000", b"aborted")
                await producer.abort_transaction()

                async with producer.transaction():
                    for order in orders:
                        await producer.send("ledger", b"-" + order.value, b"from-" + order.value)
                        await producer.send("ledger", order.value, b"to-" + order.value)
                    offsets = {partition: orders[-1].offset + 1}
                    await producer.send_offsets_to_transaction(offsets, "bank")
                print("committed", flush=True)


if __name__ == "__main__":
    asyncio.run(run(*sys.argv[1:]))
