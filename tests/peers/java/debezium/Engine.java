import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.JsonByteArray;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.FileReader;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;

/**
 * Engine PROPERTIES FILE LAST_TOPIC: runs Debezium's embedded engine until it has written a record
 * of LAST_TOPIC. Each line of FILE is a topic, a key and a value, between tabs. Prints the seconds
 * from the first record to the last, which leaves out the start of the JVM and the connector.
 */
public final class Engine implements DebeziumEngine.ChangeConsumer<ChangeEvent<byte[], byte[]>> {
    private final OutputStream out;
    private final String lastTopic;
    private final CompletableFuture<Double> seconds = new CompletableFuture<>();
    private long began;

    private Engine(OutputStream out, String lastTopic) {
        this.out = out;
        this.lastTopic = lastTopic;
    }

    private void write(byte[] field, char end) throws IOException {
        if (field != null) {
            out.write(field);
        }
        out.write(end);
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<byte[], byte[]>> records,
            DebeziumEngine.RecordCommitter<ChangeEvent<byte[], byte[]>> committer)
            throws InterruptedException {
        boolean finished = false;
        if (began == 0) {
            began = System.nanoTime();
        }
        try {
            for (ChangeEvent<byte[], byte[]> record : records) {
                write(record.destination().getBytes(StandardCharsets.UTF_8), '\t');
                write(record.key(), '\t');
                write(record.value(), '\n');
                committer.markProcessed(record);
                finished |= record.destination().equals(lastTopic);
            }
            out.flush();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        committer.markBatchFinished();
        if (finished) {
            seconds.complete((System.nanoTime() - began) / 1e9);
        }
    }

    public static void main(String[] args) throws IOException {
        Properties properties = new Properties();
        properties.load(new FileReader(args[0], StandardCharsets.UTF_8));
        Engine sink = new Engine(new BufferedOutputStream(new FileOutputStream(args[1]), 1 << 20), args[2]);
        DebeziumEngine<ChangeEvent<byte[], byte[]>> engine = DebeziumEngine.create(JsonByteArray.class)
                .using(properties)
                .using((success, message, failure) ->
                        sink.seconds.completeExceptionally(new IllegalStateException(message, failure)))
                .notifying(sink)
                .build();
        Thread thread = new Thread(engine);
        thread.setDaemon(true);
        thread.setUncaughtExceptionHandler((source, failure) -> sink.seconds.completeExceptionally(failure));
        thread.start();
        // The engine's own threads would keep a failed run alive.
        Thread.setDefaultUncaughtExceptionHandler((source, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        System.out.println(sink.seconds.join());
        engine.close();
        System.exit(0);
    }
}
