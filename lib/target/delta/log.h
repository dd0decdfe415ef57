/*
 * The directory _delta_log of one table.
 *
 * Beside Delta's own files it holds two of pgcdc's, as actions in JSON, which other programs
 * ignore: the summary, which equals the last checkpoint and spares reading that, and the staged
 * copy.
 */
#ifndef PGCDC_TARGET_DELTA_LOG_H
#define PGCDC_TARGET_DELTA_LOG_H

#include "storage/object_store.h"
#include "target/delta/log_state.h"

#define DELTA_SUMMARY_NAME "_pgcdc_summary"
#define DELTA_STAGED_NAME "_pgcdc_staged"
/* Versions are written with 20 digits, so that their names sort in order. */
#define DELTA_VERSION_FORMAT "%020" PRId64
#define DELTA_COMMIT_SUFFIX ".json"
#define DELTA_CHECKPOINT_SUFFIX ".checkpoint.parquet"

struct delta_log {
    struct object_store *store;
    char *table_directory; /* a key of the store */
    char *directory;
    struct log_state state;
    int64_t checkpointed_commit_count;
};

void delta_log_init(struct delta_log *log, struct object_store *store, const char *table_directory);
void delta_log_release(struct delta_log *log);

/* Returns the key of the file `name` in the log. The caller frees it. */
char *delta_log_format_key(const struct delta_log *log, const char *name);
/* Returns the key of the file of `version` with `suffix` in `directory`. The caller frees it. */
char *delta_format_version_key(const char *directory, int64_t version, const char *suffix);
/* Returns the version in `name` if `suffix` follows it, or any text for a NULL `suffix`; else -1.
 */
int64_t delta_parse_version(const char *name, const char *suffix);

/* Replaces log->state with what is stored. `staged` gets the staged copy, or else the contents. */
bool delta_log_load(struct delta_log *log, struct table_version *staged, struct error *err);
/* Fails with STATUS_RETRY if the table was changed or removed since it was loaded. */
bool delta_log_check_unchanged(struct delta_log *log, struct error *err);
/* Adds the context and the hint for a table that pgcdc cannot continue. Returns false. */
bool delta_add_foreign_commit_hint(struct object_store *store, const char *key, struct error *err);

#endif
