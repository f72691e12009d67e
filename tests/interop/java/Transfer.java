import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The loop that test_transactions.py describes, with the Java client. */
public final class Transfer {
    private Transfer() {}

    public static void main(String[] args) {
        while (true) {
            try {
                run(args[0], args[1]);
            } catch (KafkaException error) {
                System.out.println("restart " + error);
            }
        }
    }

    private static void run(String bootstrap, String id) {
        Map<String, Object> writing = Map.of("bootstrap.servers", bootstrap, "transactional.id", id);
        Map<String, Object> reading = Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", "bank",
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest",
                "max.poll.records", 5);
        try (var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of("orders"));
            while (true) {
                var orders = consumer.poll(Duration.ofMillis(100));
                if (orders.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                producer.send(new ProducerRecord<>("ledger", "aborted", "1000000"));
                producer.flush();
                producer.abortTransaction();

                producer.beginTransaction();
                for (var order : orders) {
                    producer.send(new ProducerRecord<>("ledger", "from-" + order.value(), "-" + order.value()));
                    producer.send(new ProducerRecord<>("ledger", "to-" + order.value(), order.value()));
                }
                producer.sendOffsetsToTransaction(orders.nextOffsets(), consumer.groupMetadata());
                producer.commitTransaction();
                System.out.println("committed");
            }
        }
    }
}
