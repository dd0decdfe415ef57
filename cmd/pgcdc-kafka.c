/* pgcdc-kafka: write events to Kafka's topics, or read them from there. */
#include <stdlib.h>

#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "kafka/consumer/consume.h"
#include "kafka/producer/produce.h"
#include "kafka/record_format.h"
#include "pipe/ack_tracker.h"

static struct kafka_options kafka_options = {.timeout_ms = 30000};
static struct server_url registry_server;
static const char *registry_ca_file;
static struct produce_options produce_options;
static struct consume_options consume_options = {.ack_mode = ACK_BY_SINK, .sink_count = 1};

/* The options of `produce` come after the common ones, and those of `consume` last. */
static const char PRODUCE_GROUP[] = "Producing";
static const char CONSUME_GROUP[] = "Consuming";

static const struct cli_option options[] = {
    OPT_TEXT('b', "brokers", "HOST:PORT,...", &kafka_options.brokers, "the bootstrap brokers"),
    OPT_LIST('X', "set", "NAME=VALUE", &kafka_options.settings,
             "a setting of librdkafka (repeatable)"),
    OPT_LIST('F', "config", "FILE", &kafka_options.config_files,
             "a file of such settings, one per line"),
    OPT_TEXT(0, "topic-prefix", "PREFIX", &kafka_options.prefix,
             "a table's topic is PREFIX.SCHEMA.TABLE"),
    OPT_CHOICE(0, "decimal", "precise|string|double", &kafka_options.decimal_mode,
               "the encoding of numeric and money in Debezium's format (default: precise)"),
    OPT_CHOICE(0, "time-precision", TIME_MODE_NAMES, &kafka_options.time_mode,
               "the encoding of dates and times (default: adaptive)"),
    OPT_CHOICE(0, "binary", BINARY_MODE_NAMES, &kafka_options.binary_mode,
               "the encoding of bytea (default: bytes)"),
    OPT_CHOICE(0, "interval", INTERVAL_MODE_NAMES, &kafka_options.interval_mode,
               "the encoding of interval (default: numeric)"),
    OPT_TEXT(0, "schema-registry", "URL", &registry_server.url, "the registry of Avro schemas"),
    OPT_TEXT(0, "password-file", "FILE", &registry_server.password_file,
             "read the registry's password from here"),
    OPT_TEXT(0, "cacert", "FILE", &registry_ca_file, "the registry's certificate authority"),
    OPT_DURATION(0, "timeout", &kafka_options.timeout_ms,
                 "timeout for unresponsive servers (default: 30s)"),
    OPT_FLAG(0, "accept-gaps", &kafka_options.accepts_gaps,
             "continue where a topic has lost records"),

    OPT_GROUP(PRODUCE_GROUP),
    OPT_CHOICE(0, "format", RECORD_FORMAT_NAMES, &produce_options.format,
               "the format of record values (default: lines)"),
    OPT_LIST(0, "key", "TABLE=COLUMN,...", &produce_options.key_rules,
             "the key columns of a table's records"),
    OPT_FLAG(0, "heartbeat", &produce_options.writes_heartbeats,
             "write to __debezium-heartbeat.PREFIX"),
    OPT_FLAG(0, "transactions", &produce_options.writes_transactions,
             "write to PREFIX.transaction"),
    OPT_FLAG(0, "truncates", &produce_options.writes_truncates,
             "write truncates in Debezium's format too"),
    OPT_FLAG(0, "no-tombstones", &produce_options.omits_tombstones,
             "write no tombstone after a delete"),
    OPT_COUNT(0, "partitions", &produce_options.topic_spec.partition_count, 1, 100000,
              "of each new topic (default: the broker's)"),
    OPT_COUNT(0, "replication-factor", &produce_options.topic_spec.replication_factor, 1, 1000,
              "of each new topic (default: the broker's)"),
    OPT_LIST(0, "topic-config", "NAME=VALUE", &produce_options.topic_spec.settings,
             "a setting of each new topic"),
    OPT_FLAG(0, "replace", &produce_options.takes_over_topics,
             "take over the topics of another database"),
    SINK_OPTIONS(&produce_options.sink),
    SINK_DEAD_LETTER_OPTIONS(&produce_options.sink),

    OPT_GROUP(CONSUME_GROUP),
    OPT_TEXT('G', "group", "NAME", &consume_options.group, "the consumer group"),
    OPT_FLAG(0, "once", &consume_options.once, "stop at the current end offsets"),
    OPT_FLAG(0, "from-beginning", &consume_options.from_beginning, "ignore the group's offsets"),
    SELECTION_OPTIONS(&consume_options.selection, 'n'),
    OPT_CHOICE(0, "ack", "sink|write|none", &consume_options.ack_mode,
               "when to commit offsets (default: sink, once it has them)"),
    OPT_COUNT(0, "sinks", &consume_options.sink_count, 1, 32,
              "the number of sinks that must acknowledge (default: 1)"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "writes events to Kafka's topics, or reads them from there.",
    .usage = "produce -b BROKERS --topic-prefix PREFIX [OPTION]...\n"
             "consume -b BROKERS --topic-prefix PREFIX --group NAME [OPTION]...",
    .preface = "Commands:\n"
               "  produce  be a sink: write each change once, to a topic for each table\n"
               "  consume  write the changes in those topics, or in Debezium's, as events\n",
    .epilogue = "Examples:\n"
                "  pgcdc-stream -d service=source -S shop --snapshot |\n"
                "    pgcdc-kafka produce -b kafka:9092 --topic-prefix shop\n"
                "  pgcdc-kafka consume -b kafka:9092 --topic-prefix shop --group copy |\n"
                "    pgcdc-apply -d service=target --guard=row\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
    .takes_operands = true,
};

static void validate_options(const char *command, const char *command_group)
{
    static const char valid_characters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    const char *group = command_group;

    for (const struct cli_option *option = options; option->kind != CLI_END; option++) {
        if (option->help == PRODUCE_GROUP || option->help == CONSUME_GROUP)
            group = option->help;
        else if (option->name && group != command_group && cli_has_option(option->name))
            cli_exit_with_usage_error("%s does not take --%s", command, option->name);
    }
    if (!kafka_options.prefix)
        cli_exit_with_usage_error("%s needs --topic-prefix", command);
    if (!*kafka_options.prefix ||
        kafka_options.prefix[strspn(kafka_options.prefix, valid_characters)] ||
        strlen(kafka_options.prefix) > MAX_TOPIC_PREFIX_LENGTH)
        cli_exit_with_usage_error(
            "--topic-prefix takes up to %d letters, digits, dots, hyphens and underscores",
            MAX_TOPIC_PREFIX_LENGTH);
    if (command_group == CONSUME_GROUP && (!consume_options.group || !*consume_options.group))
        cli_exit_with_usage_error("consume needs --group");
    for (size_t i = 0; i < produce_options.topic_spec.settings.count; i++)
        if (!strchr(produce_options.topic_spec.settings.items[i], '='))
            cli_exit_with_usage_error("--topic-config needs NAME=VALUE");
    if (command_group == PRODUCE_GROUP && (record_format_get_by_option(produce_options.format) ==
                                           &AVRO_RECORD_FORMAT) != (registry_server.url != NULL))
        cli_exit_with_usage_error(
            "produce needs both --format=avro and --schema-registry, or neither");
    if (!registry_server.url && (registry_server.password_file || registry_ca_file))
        cli_exit_with_usage_error("--password-file and --cacert need --schema-registry");
    sink_options_validate(&produce_options.sink);
}

int main(int argc, char **argv)
{
    struct text_list operands = cli_parse(&program, argc, argv);
    const char *command = operands.count == 1 ? operands.items[0] : "";
    bool is_produce = strcmp(command, "produce") == 0;
    struct error err = {0};

    if (!is_produce && strcmp(command, "consume") != 0)
        cli_exit_with_usage_error("one command is needed: produce or consume");
    validate_options(command, is_produce ? PRODUCE_GROUP : CONSUME_GROUP);
    signals_catch();
    registry_server.timeout_ms = kafka_options.timeout_ms;
    if (registry_server.url &&
        !(kafka_options.registry = schema_registry_new(&registry_server, registry_ca_file, &err)))
        return cli_finish(false, &err);

    bool ok = is_produce ? kafka_produce(&kafka_options, &produce_options, &err)
                         : kafka_consume(&kafka_options, &consume_options, &err);
    int status = cli_finish(ok, &err);
    /* librdkafka still has threads that use OpenSSL, so its exit handlers must not run. */
    if (kafka_has_abandoned_client())
        quick_exit(status);
    schema_registry_free(kafka_options.registry);
    server_url_release(&registry_server);
    return status;
}
