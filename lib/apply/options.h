/* The command-line options that all sinks share. */
#ifndef PGCDC_APPLY_OPTIONS_H
#define PGCDC_APPLY_OPTIONS_H

#include "base/cli.h"
#include "format/line_reader.h"

/* The values follow the order of each option's words. 0, "not given", means the first word. */
enum guard_option { GUARD_POSITION = 1, GUARD_ROW };
enum schema_change_option { SCHEMA_CHANGE_FOLLOW = 1, SCHEMA_CHANGE_STOP };
enum drop_option { ON_DROP_KEEP = 1, ON_DROP_FOLLOW };
enum reply_option { REPLY_CHANNEL = 1, REPLY_STDOUT };

/* A zeroed struct holds the defaults. */
struct sink_options {
    const char *file;
    int64_t max_line;
    int64_t batch_size;
    int reply; /* enum reply_option */
    const char *name;
    bool filtered;
    bool reset;
    bool reset_filter;
    lsn_t skip;
    const char *skip_file;
    const char *dead_letter_path;
    int64_t dead_letter_limit;
    lsn_t purge;
    struct text_list map;

    /* Only policy.c reads these. All other code consults struct apply_policy. */
    struct {
        int guard; /* enum guard_option */
        bool history;
        bool merge;
        bool replace;
        int on_schema_change; /* enum schema_change_option */
        int on_drop;          /* enum drop_option */
    } mode;
};

/* The options of every sink. */
#define SINK_OPTIONS(o)                                                                       \
    OPT_GROUP("Input options"),                                                               \
        OPT_TEXT('f', "file", "FILE", &(o)->file, "read this file, not standard input"),      \
        OPT_MAX_LINE(&(o)->max_line),                                                         \
        OPT_SIZE(0, "batch-size", &(o)->batch_size,                                           \
                 "maximum input per batch (default: up to 16MB)"),                            \
        OPT_CHOICE(0, "reply", "channel|stdout", &(o)->reply,                                 \
                   "where to send acknowledgements (default: channel)"),                      \
        OPT_GROUP("Guard options"),                                                           \
        OPT_TEXT(0, "name", "NAME", &(o)->name, "keep a separate position under this name"),  \
        OPT_FLAG(0, "filtered", &(o)->filtered, "accept snapshots with rows filtered out"),   \
        OPT_FLAG(0, "reset", &(o)->reset, "clear the feed's positions, and keep its tables"), \
        OPT_FLAG(0, "reset-filter", &(o)->reset_filter,                                       \
                 "accept input with fewer or weaker pgcdc-filter rules"),                     \
        OPT_LSN(0, "skip", &(o)->skip, "skip the transaction with this commit_lsn"),          \
        OPT_TEXT(0, "skip-file", "FILE", &(o)->skip_file,                                     \
                 "file for its lines (default: pgcdc-skipped-LSN.ndjson)")

#define SINK_DROP_OPTION(o)                                     \
    OPT_CHOICE(0, "on-drop", "keep|follow", &(o)->mode.on_drop, \
               "follow deletes the rows of dropped tables and partitions (default: keep)")

/* Further options for a target that can skip a rejected change; see dead_letter_file.h. */
#define SINK_DEAD_LETTER_OPTIONS(o)                                              \
    OPT_TEXT(0, "dead-letter", "FILE", &(o)->dead_letter_path,                   \
             "store rejected changes in this file, and continue"),               \
        OPT_COUNT(0, "dead-letter-limit", &(o)->dead_letter_limit, 1, INT32_MAX, \
                  "stop once that file holds this many (default: 100)")

/* Further options for a target that tracks the owners of its tables. */
#define SINK_TABLE_OPTIONS(o)                                                                \
    OPT_GROUP("Table options"),                                                              \
        OPT_LIST(0, "map", "FROM=TO", &(o)->map, "rename a schema or a SCHEMA.TABLE"),       \
        OPT_FLAG(0, "replace", &(o)->mode.replace, "take over tables that hold other rows"), \
        SINK_DROP_OPTION(o),                                                                 \
        OPT_FLAG(0, "merge", &(o)->mode.merge, "share tables: only upsert and delete, by key")

/* Further options for an SQL database. They continue the group of SINK_TABLE_OPTIONS. */
#define SINK_SQL_OPTIONS(o)                                                                      \
    OPT_CHOICE(0, "guard", "position|row", &(o)->mode.guard,                                     \
               "row is for input ordered only per key (default: position)"),                     \
        OPT_LSN(0, "purge", &(o)->purge, "with --guard=row: remove older tombstones, and exit"), \
        OPT_FLAG(0, "history", &(o)->mode.history, "append every change to a table of changes"), \
        OPT_CHOICE(0, "on-schema-change", "follow|stop", &(o)->mode.on_schema_change,            \
                   "stop never runs DDL on the target (default: follow)")

/* Exits with a usage error if the options contradict each other. Call it before connecting. */
void sink_options_validate(const struct sink_options *options);
/* Returns the value of --batch-size in bytes, or its default. */
int64_t sink_options_get_batch_size(const struct sink_options *options);

#endif
