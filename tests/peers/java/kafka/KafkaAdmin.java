import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/**
 * KafkaAdmin BROKERS COMMAND...: runs each command, which is one argument.
 *
 * <pre>
 * create TOPIC PARTITION_COUNT [CLEANUP_POLICY]
 * set TOPIC NAME VALUE
 * delete TOPIC
 * expire TOPIC PARTITION OFFSET               removes the records below OFFSET; -1 is the end
 * allow|deny RESOURCE_TYPE PREFIX OPERATION...  adds ACLs for the user pgcdc
 * </pre>
 */
public class KafkaAdmin {
    public static void main(String[] arguments) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            for (int i = 1; i < arguments.length; i++)
                runCommand(admin, arguments[i].split(" "));
        }
    }

    private static void runCommand(Admin admin, String[] words)
            throws ExecutionException, InterruptedException {
        switch (words[0]) {
        case "create" -> admin.createTopics(List.of(
                new NewTopic(words[1], Optional.of(Integer.valueOf(words[2])), Optional.empty())
                        .configs(words.length > 3 ? Map.of("cleanup.policy", words[3]) : Map.of()))).all().get();
        case "set" -> admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.TOPIC, words[1]),
                List.of(new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET)))).all().get();
        case "delete" -> admin.deleteTopics(List.of(words[1])).all().get();
        case "expire" -> admin.deleteRecords(Map.of(new TopicPartition(words[1], Integer.parseInt(words[2])),
                RecordsToDelete.beforeOffset(Long.parseLong(words[3])))).all().get();
        default -> {
            ResourcePattern resource =
                    new ResourcePattern(ResourceType.fromString(words[1]), words[2], PatternType.PREFIXED);
            for (int i = 3; i < words.length; i++)
                admin.createAcls(List.of(new AclBinding(resource, new AccessControlEntry("User:pgcdc", "*",
                        AclOperation.fromString(words[i]), AclPermissionType.fromString(words[0]))))).all().get();
        }
        }
    }
}
