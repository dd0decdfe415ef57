import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;

/**
 * Reads each line of standard input, a schema and a payload, with Kafka's JsonConverter; checks the
 * result against its schema; and prints it as the converter writes it without the schema.
 */
public final class Converter {
    public static void main(String[] args) throws IOException {
        JsonConverter wrapped = new JsonConverter();
        JsonConverter bare = new JsonConverter();
        wrapped.configure(Map.of("schemas.enable", "true"), false);
        bare.configure(Map.of("schemas.enable", "false"), false);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            SchemaAndValue read = wrapped.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
            ((Struct) read.value()).validate();
            System.out.write(bare.fromConnectData("topic", read.schema(), read.value()));
            System.out.println();
        }
    }
}
