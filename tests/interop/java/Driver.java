import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Puts the Java client, with its defaults, behind the command line that clients.py describes. */
public final class Driver {
    private Driver() {}

    public static void main(String[] args) throws IOException {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> fail(error));
        var options = new Properties();
        options.put("bootstrap.servers", args[1]);
        for (String pair : List.of(args).subList(3, args.length)) {
            String[] parts = pair.split("=", 2);
            options.put(parts[0], parts[1]);
        }
        if (args[0].equals("produce")) {
            produce(args[2], options);
        } else {
            consume(args[2], options);
        }
    }

    private static void produce(String topic, Properties options) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(options, new StringSerializer(), new StringSerializer())) {
            if (options.containsKey("transactional.id")) {
                producer.initTransactions();
            }
            for (String line; (line = input.readLine()) != null; ) {
                String[] parts = line.split("\t", 2);
                var record = new ProducerRecord<>(topic, parts[0], parts[1].isEmpty() ? null : parts[1]);
                record.headers().add("origin", "interop".getBytes(StandardCharsets.UTF_8));
                producer.send(record, (metadata, error) -> {
                    if (error != null) {
                        fail(error);
                    }
                });
            }
        }
    }

    private static void consume(String topic, Properties options) {
        var running = new CountDownLatch(1);
        Thread main = Thread.currentThread();
        // On SIGTERM the JVM lives while this hook does, and the main thread ends it after closing.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            running.countDown();
            try {
                main.join();
            } catch (InterruptedException error) {
                fail(error);
            }
        }));
        options.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(options, new StringDeserializer(), new StringDeserializer())) {
            if (topic.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topic));
            } else {
                consumer.subscribe(List.of(topic));
            }
            while (running.getCount() > 0) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var headers = new StringJoiner(",");
                    for (var header : record.headers()) {
                        headers.add(header.key() + "=" + new String(header.value(), StandardCharsets.UTF_8));
                    }
                    String value = Objects.requireNonNullElse(record.value(), "NULL");
                    System.out.println(record.key() + "\t" + value + "\t" + headers);
                }
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
