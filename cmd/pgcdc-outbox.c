/* pgcdc-outbox: turn outbox rows and logical messages into routed events. */
#include "base/metrics/reporter.h"
#include "format/line_reader.h"
#include "tools/outbox/outbox.h"

static struct outbox_options o = {
    .route = {.topic = "outbox.event.{aggregatetype}",
              .id_column = "id",
              .key_column = "aggregateid",
              .payload_column = "payload"},
    .max_line = DEFAULT_MAX_LINE,
};

static const struct cli_option options[] = {
    OPT_GROUP("Input"),
    OPT_LIST('t', "table", "TABLE", &o.tables.tables,
             "the outbox tables; changes of others pass as they are (default: every table)"),
    OPT_LIST(0, "prefix", "PREFIX", &o.messages.prefixes,
             "route logical messages with this prefix (repeatable; default: outbox)"),
    OPT_TEXT(0, "secret-file", "FILE", &o.messages.secret_path,
             "route only messages with the prefix PREFIX:SECRET, for a line SECRET of this file"),
    OPT_CHOICE(0, "untrusted", "route|refuse", &o.messages.on_untrusted,
               "for a message that any role may have emitted (default: refuse with --secret-file, "
               "else route)"),
    OPT_CHOICE(0, "on-update", "skip|stop", &o.on_update,
               "what to do when an outbox row is updated (default: skip, with a warning)"),
    OPT_MAX_LINE(&o.max_line),
    OPT_GROUP("Routing"),
    OPT_TEXT(0, "topic", "TEMPLATE", &o.route.topic,
             "the topic, with {COLUMN} for a column's value (default: "
             "outbox.event.{aggregatetype})"),
    OPT_TEXT(0, "key-column", "COLUMN", &o.route.key_column, "the key (default: aggregateid)"),
    OPT_TEXT(0, "id-column", "COLUMN", &o.route.id_column, "the header \"id\" (default: id)"),
    OPT_TEXT(0, "payload-column", "COLUMN", &o.route.payload_column,
             "the payload (default: payload)"),
    OPT_LIST(0, "header", "COLUMN[:NAME]", &o.route.headers, "add a header (repeatable)"),
    OPT_FLAG(0, "expand-json", &o.route.expand_json, "nest a JSON payload instead of quoting it"),
    OPT_TEXT(0, "dead-letter", "TOPIC", &o.route.dead_letter,
             "send what cannot be routed here (default: stop at such a row)"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "turns outbox rows and logical messages into events with a topic.",
    .usage = "[OPTION]... < EVENTS",
    .epilogue = "Example:\n"
                "  pgcdc-stream -d service=source -S outbox --messages | pgcdc-outbox |\n"
                "    pgcdc-kafka produce -b localhost:9092 --topic-prefix shop\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    return cli_finish(outbox_run(&o, &err), &err);
}
