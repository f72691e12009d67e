import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Does with the Java producer's defaults what paced.py does with librdkafka's. */
public final class Paced {
    private Paced() {}

    public static void main(String[] args) {
        Map<String, Object> options = Map.of("bootstrap.servers", args[0]);
        long gap = 1_000_000_000L / Long.parseLong(args[2]);
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(options, bytes, bytes)) {
            for (long due = System.nanoTime(), count = 0; ; due += gap) {
                LockSupport.parkNanos(due - System.nanoTime());
                long number = count++, sent = System.nanoTime();
                producer.send(new ProducerRecord<>(args[1], new byte[1024]), (metadata, error) -> {
                    String failure = error == null ? "" : " " + error;
                    System.out.println(number + " " + sent + " " + System.nanoTime() + failure);
                });
            }
        }
    }
}
