import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** Counts the words of the topic "lines" into "counts". Takes a bootstrap list and a state folder. */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] args) {
        var options = new Properties();
        options.put("bootstrap.servers", args[0]);
        options.put("state.dir", args[1]);
        options.put("application.id", "wordcount");
        options.put("processing.guarantee", "exactly_once_v2");
        options.put("default.key.serde", Serdes.StringSerde.class);
        options.put("default.value.serde", Serdes.StringSerde.class);
        // A killed instance is then replaced without waiting for its session to end.
        options.put("group.instance.id", "only");
        // The changelog is then compacted while the test runs.
        options.put("topic.segment.ms", "100");
        options.put("topic.min.cleanable.dirty.ratio", "0");

        var builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues(String::valueOf)
                .to("counts");
        var streams = new KafkaStreams(builder.build(), options);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }
}
