import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Refuses the settings that Confluent Cloud does. For topics named "serverless...", it refuses
 * those that MSK Serverless does.
 */
public class StrictPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        Map<String, String> configs = request.configs();
        boolean serverless = request.topic().startsWith("serverless");

        if (request.topic().startsWith("__")) {
            return;
        }
        if (configs.containsKey("min.cleanable.dirty.ratio")
                || Long.parseLong(configs.getOrDefault("segment.bytes", "52428800")) < 52428800
                || (serverless && configs.containsKey("segment.bytes"))
                || (serverless && configs.containsKey("delete.retention.ms"))) {
            throw new PolicyViolationException("not allowed: " + configs);
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
