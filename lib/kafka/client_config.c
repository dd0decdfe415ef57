/* Parses the settings of -b, -X and -F. A value may be a password, so no message shows one. */
#include "kafka/client_config.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"

static char *copy_trimmed(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return mem_copy_span(start, (size_t)(end - start));
}

static bool set_property(rd_kafka_conf_t *conf, const char *name, const char *value,
                         struct error *err)
{
    static const char topic_prefix[] = "topic.";
    char unused[1];
    rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, value, unused, sizeof unused);

    if (result == RD_KAFKA_CONF_UNKNOWN && strncmp(name, topic_prefix, strlen(topic_prefix)) == 0)
        result = rd_kafka_conf_set(conf, name + strlen(topic_prefix), value, unused, sizeof unused);
    if (result == RD_KAFKA_CONF_OK)
        return true;
    if (result == RD_KAFKA_CONF_UNKNOWN)
        error_set(err, STATUS_LOCAL, "librdkafka has no setting \"%s\"", name);
    else
        error_set(err, STATUS_LOCAL, "librdkafka does not accept the value of \"%s\"", name);
    return error_hint(err, "Its settings differ from the Java client's; kcat -X dump lists them.");
}

static bool set_properties(rd_kafka_conf_t *conf, const char *const *pairs, struct error *err)
{
    for (; *pairs; pairs += 2)
        if (!set_property(conf, pairs[0], pairs[1], err))
            return false;
    return true;
}

static bool parse_property(rd_kafka_conf_t *conf, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');

    if (!equals)
        return error_set(err, STATUS_LOCAL, "a setting must have the form NAME=VALUE");

    char *name = copy_trimmed(text, equals);
    char *value = copy_trimmed(equals + 1, equals + strlen(equals));
    bool ok = set_property(conf, name, value, err);
    free(name);
    free(value);
    return ok;
}

static bool parse_config_file(rd_kafka_conf_t *conf, const char *path, struct error *err)
{
    struct buf file = {0};
    bool ok = file_read(path, &file, err);
    const char *next = span_strip_bom(span_from_text(buf_get_text(&file))).data;

    for (size_t line_number = 1; ok && *next; line_number++) {
        const char *end = strchrnul(next, '\n');
        char *line = copy_trimmed(next, end);

        if (*line && *line != '#' && !parse_property(conf, line, err))
            ok = error_context(err, "file \"%s\", line %zu", path, line_number);
        free(line);
        next = end + (*end == '\n');
    }
    buf_release(&file);
    return ok;
}

static bool check_brokers_are_set(const rd_kafka_conf_t *conf, struct error *err)
{
    size_t size = 0;

    if (rd_kafka_conf_get(conf, "bootstrap.servers", NULL, &size) == RD_KAFKA_CONF_OK && size > 1)
        return true;
    error_set(err, STATUS_LOCAL, "no brokers were given");
    return error_hint(err, "Name them with -b HOST:PORT.");
}

rd_kafka_conf_t *kafka_config_new(const struct kafka_options *options, const char *const *defaults,
                                  const char *const *fixed, struct error *err)
{
    /* clang-format off */
    static const char *const common[] = {
        "client.id", "pgcdc-kafka",
        "socket.nagle.disable", "true",
        "socket.keepalive.enable", "true",
        "reconnect.backoff.max.ms", "1000",
        "topic.metadata.refresh.fast.interval.ms", "50",
        NULL};
    /* clang-format on */
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    bool ok = set_properties(conf, common, err) && set_properties(conf, defaults, err);

    for (size_t i = 0; ok && i < options->config_files.count; i++)
        ok = parse_config_file(conf, options->config_files.items[i], err);
    for (size_t i = 0; ok && i < options->settings.count; i++)
        ok = parse_property(conf, options->settings.items[i], err);
    /* A topic that the broker creates on a metadata request would ignore --partitions. */
    if (ok &&
        (!options->brokers || set_property(conf, "bootstrap.servers", options->brokers, err)) &&
        check_brokers_are_set(conf, err) &&
        set_property(conf, "allow.auto.create.topics", "false", err) &&
        set_properties(conf, fixed, err))
        return conf;
    rd_kafka_conf_destroy(conf);
    return NULL;
}
