import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own client. The arguments are the brokers, a command, and those of the command. */
public class Client {
    public static void main(String[] args) throws Exception {
        List<String> rest = List.of(args).subList(2, args.length);
        switch (args[1]) {
            case "read" -> read(args[0], rest);
            case "write" -> write(args[0], rest.get(0), rest.subList(1, rest.size()));
            case "reassign" -> reassign(args[0], rest.get(0), rest.subList(1, rest.size()));
            case "quota" -> quota(args[0], rest.isEmpty() ? null : Double.valueOf(rest.get(0)));
            default -> throw new IllegalArgumentException(args[1]);
        }
    }

    /** Prints the committed values of each topic's first partition. */
    static void read(String brokers, List<String> topics) {
        Map<String, Object> config =
                Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed");
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(config, text, text)) {
            for (String topic : topics) {
                var partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                long end = consumer.endOffsets(List.of(partition)).get(partition);
                while (consumer.position(partition) < end) {
                    consumer.poll(Duration.ofMillis(100)).forEach(r -> System.out.println(r.value()));
                }
            }
        }
    }

    /** Writes the numbers below 1000, each a hundred times over, once with each codec. */
    static void write(String brokers, String topic, List<String> codecs) {
        for (String codec : codecs) {
            Map<String, Object> config = Map.of(
                    "bootstrap.servers", brokers, "compression.type", codec, "batch.size", 200000);
            var text = new StringSerializer();
            try (var producer = new KafkaProducer<>(config, text, text)) {
                for (int n = 0; n < 1000; n++) {
                    producer.send(new ProducerRecord<>(topic, (n + " ").repeat(100)));
                }
            }
        }
    }

    /** Moves the topic's first partition to these brokers. */
    static void reassign(String brokers, String topic, List<String> ids) throws Exception {
        List<Integer> replicas = new ArrayList<>();
        ids.forEach(id -> replicas.add(Integer.valueOf(id)));
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers))) {
            var target = Optional.of(new NewPartitionReassignment(replicas));
            admin.alterPartitionReassignments(Map.of(new TopicPartition(topic, 0), target)).all().get();
        }
    }

    /** Limits the bytes a second that the client "cdc" may write, or with null lifts that. */
    static void quota(String brokers, Double rate) throws Exception {
        var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, "cdc"));
        var change = new ClientQuotaAlteration.Op("producer_byte_rate", rate);
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers))) {
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, List.of(change)))).all().get();
        }
    }
}
