/* The state of the SQLite target and of each open table, which its modules share. */
#ifndef PGCDC_TARGET_SQLITE_SQLITE_TARGET_H
#define PGCDC_TARGET_SQLITE_SQLITE_TARGET_H

#include "apply/key_change_buffer.h"
#include "apply/metadata_columns.h"
#include "apply/target.h"
#include "target/sqlite/database.h"
#include "target/sqlite/sqlite.h"

struct sqlite_target {
    struct target base;
    const struct sqlite_options *options;
    struct database db;
    const char *feed_id;
    int64_t revision;       /* of the feed's table records as last loaded; 0 without stored state */
    int64_t schema_version; /* PRAGMA schema_version at the last commit */
    struct key_change_buffer *key_changes;
    struct map tables; /* the open tables, by table_state.id */
    struct arena arena;
    struct buf scratch;
    struct buf json;
    int changed_row_count;     /* by the last single-row statement */
    bool had_unique_violation; /* that statement failed on a unique index */
};

/* The order matters: first those that only set values, then set and match, then only match. */
enum statement_kind {
    STATEMENT_UPSERT,
    STATEMENT_INSERT_MANY,
    STATEMENT_REPLACE,
    STATEMENT_UPDATE,
    STATEMENT_PARTIAL_UPDATE,
    STATEMENT_DELETE,
    STATEMENT_SELECT,
    STATEMENT_RECORD_KEY,
    STATEMENT_KINDS,
};

/* The `driver_data` of an open table. */
struct sqlite_table {
    struct target_table *table;
    struct table_schema *extended_schema; /* with the metadata columns */
    char *name;                           /* in the file */
    char *quoted_name;
    bool is_created_by_pgcdc;
    const char *rowid; /* a name of the rowid that no column hides; or NULL */
    struct value_binding *bindings;
    bool *is_match_column; /* for each column: the statements find a row by it */
    sqlite3_stmt *statements[STATEMENT_KINDS];
    bool is_tracking_keys;  /* a snapshot is replacing rows, and its keys go into pgcdc_seen */
    bool has_replaced_rows; /* during it, INSERT OR REPLACE has removed a conflicting row */
};

/* Returns the driver data for `table`, without bindings. Steals `extended_schema` and `name`. */
struct sqlite_table *sqlite_table_new(struct target_table *table,
                                      struct table_schema *extended_schema, char *name);
void sqlite_table_free(struct sqlite_table *table_data);
/* Fails if the table lacks a row that INSERT OR REPLACE removed, since a snapshot with
 * `expected_count` rows violates a unique index of the target. */
bool sqlite_check_snapshot_row_count(struct sqlite_target *sqlite,
                                     const struct sqlite_table *table_data, int64_t expected_count,
                                     struct error *err);

/* Returns the SQLite target that embeds `target`. */
static inline struct sqlite_target *get_sqlite_target(struct target *target)
{
    return (struct sqlite_target *)target;
}

#endif
