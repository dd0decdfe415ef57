/* What the actions of a Delta log add up to, and their JSON form (Delta's PROTOCOL.md). No I/O. */
#ifndef PGCDC_TARGET_DELTA_LOG_STATE_H
#define PGCDC_TARGET_DELTA_LOG_STATE_H

#include "base/error.h"
#include "parquet/column.h"
#include "target/delta/table_version.h"

#define DELTA_NTZ_FEATURE "timestampNtz"
#define DELTA_OWNER_PROPERTY "pgcdc.feed"

/* Without table features the protocol is 1 and 2, which every reader has. */
enum {
    BASIC_READER_VERSION = 1,
    BASIC_WRITER_VERSION,
    FEATURE_READER_VERSION,
    FEATURE_WRITER_VERSION = 7
};

/* A removed file, which readers of earlier versions may still need. */
struct removed_file {
    char *name;
    int64_t removed_ms;
};

/* Owns its members. Zeroed is an empty log. */
struct log_state {
    int64_t commit_count; /* the next version */
    char *table_id;
    int64_t created_ms;
    bool has_ntz_feature;
    char *app_id; /* of the last `txn` action, like `position` */
    int64_t position;
    struct table_version contents;
    struct removed_file *removed_files; /* in the order of their removal */
    size_t removed_file_count;
    size_t removed_file_capacity;
};

/* What one commit does. */
struct log_commit {
    const struct table_version *contents;
    const char *app_id;
    int64_t position;
    bool is_compaction; /* the rows stay the same */
};

/* Appends the actions that turn `state` into commit->contents. Appends nothing if they are equal.
 */
void log_state_format_commit(const struct log_state *state, const struct log_commit *commit,
                             struct buf *out);
/* Appends actions that turn an empty log into `state`, with its commit count. */
void log_state_format_summary(const struct log_state *state, struct buf *out);
/* Applies a commit or a summary. Fails if another program wrote it and it changes the table. */
bool log_state_apply_actions(struct log_state *state, struct span actions, struct error *err);
void log_state_release(struct log_state *state);

/* Returns Delta's `schemaString` for `version`. The caller frees it. */
char *delta_format_schema(const struct table_version *version);
/* Adds the columns of a result of delta_format_schema() to `version`. False if it is none. */
bool delta_parse_schema(const char *text, struct table_version *version);

#endif
