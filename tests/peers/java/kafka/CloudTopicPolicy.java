import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Imitates Confluent Cloud's minimum segment settings, for topics with "cloud" in their name. */
public class CloudTopicPolicy implements CreateTopicPolicy {
    private static final Map<String, Long> MINIMUMS =
            Map.of("segment.bytes", 52428800L, "segment.ms", 14400000L);

    @Override
    public void validate(RequestMetadata request) {
        MINIMUMS.forEach((name, minimum) -> {
            String value = request.configs().get(name);
            if (request.topic().contains("cloud") && value != null && Long.parseLong(value) < minimum)
                throw new PolicyViolationException(name + " must be at least " + minimum);
        });
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
