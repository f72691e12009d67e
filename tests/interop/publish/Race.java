import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.AppInfoParser;

/**
 * Times the Java producer at its defaults. One JVM takes every order, so that it stays warm.
 *
 * <p>An order is a line of standard input: {@code BOOTSTRAP TOPIC PRODUCERS RECORDS RATE WARMUP
 * SECONDS}. With RECORDS above 0 it times the commits of transactions of that size, and else
 * records from when they were due. A RATE of 0 is flat out. The answer is a line of JSON.
 */
public final class Race {
    private static final byte[] VALUE = new byte[1024];

    private final String bootstrap;
    private final String topic;
    private final int producers;
    private final int records;
    private final long gap;
    private final CyclicBarrier ready;
    private long began;
    private long opens;
    private long closes;
    private long completed;
    private long[] latencies = new long[1 << 20];
    private int samples;
    private Exception failure;

    private Race(String[] order) {
        bootstrap = order[0];
        topic = order[1];
        producers = Integer.parseInt(order[2]);
        records = Integer.parseInt(order[3]);
        long rate = Long.parseLong(order[4]);
        gap = rate == 0 ? 0 : producers * 1_000_000_000L / rate;
        ready = new CyclicBarrier(producers, () -> {
            began = System.nanoTime();
            opens = began + (long) (Double.parseDouble(order[5]) * 1e9);
            closes = opens + (long) (Double.parseDouble(order[6]) * 1e9);
        });
    }

    public static void main(String[] args) throws Exception {
        new Random(1).nextBytes(VALUE);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println(new Race(line.split(" ")).run());
            } catch (Exception error) {
                error.printStackTrace();
                System.out.println("{}");
            }
        }
    }

    private String run() throws Exception {
        List<Callable<Void>> tasks = new ArrayList<>();
        for (int index = 0; index < producers; index++) {
            int rank = index;
            tasks.add(() -> produce(rank));
        }
        var threads = Executors.newCachedThreadPool();
        try {
            for (var task : threads.invokeAll(tasks)) {
                task.get();
            }
        } finally {
            threads.shutdown();
        }
        if (failure != null) {
            throw failure;
        }
        Arrays.sort(latencies, 0, samples);
        return String.format(
                Locale.ROOT,
                "{\"per_second\": %f, \"p50_ms\": %f, \"p99_ms\": %f, \"version\": \"%s\"}",
                completed * 1e9 / (closes - opens),
                latencies[samples / 2] / 1e6,
                latencies[(int) (samples * 0.99)] / 1e6,
                AppInfoParser.getVersion());
    }

    private Void produce(int rank) throws Exception {
        Map<String, Object> options = new HashMap<>(Map.of("bootstrap.servers", bootstrap));
        if (records > 0) {
            options.put("transactional.id", topic + "-" + rank);
        }
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(options, bytes, bytes)) {
            try {
                connect(producer);
            } finally {
                ready.await();
            }
            for (long due = began + gap * rank / producers; ; due += gap) {
                for (long wait; gap > 0 && (wait = due - System.nanoTime()) > 0; ) {
                    LockSupport.parkNanos(wait);
                }
                long now = System.nanoTime();
                if (now >= closes) {
                    return null;
                }
                long since = gap > 0 ? due : now;
                if (records > 0) {
                    note(commit(producer), null);
                } else {
                    producer.send(new ProducerRecord<>(topic, VALUE), (ack, error) -> note(since, error));
                }
            }
        }
    }

    private void connect(KafkaProducer<byte[], byte[]> producer) throws Exception {
        if (records > 0) {
            producer.initTransactions();
            commit(producer);
        } else {
            producer.send(new ProducerRecord<>(topic, VALUE)).get();
        }
    }

    /** Writes one transaction, and returns when its commit was called. */
    private long commit(KafkaProducer<byte[], byte[]> producer) {
        producer.beginTransaction();
        for (int index = 0; index < records; index++) {
            producer.send(new ProducerRecord<>(topic, VALUE));
        }
        long called = System.nanoTime();
        producer.commitTransaction();
        return called;
    }

    private synchronized void note(long since, Exception error) {
        long now = System.nanoTime();
        if (error != null) {
            failure = error;
            return;
        }
        if (now >= opens && now < closes) {
            completed++;
        }
        if (since >= opens) {
            if (samples == latencies.length) {
                latencies = Arrays.copyOf(latencies, 2 * samples);
            }
            latencies[samples++] = now - since;
        }
    }
}
