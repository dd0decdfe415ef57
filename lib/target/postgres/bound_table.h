/* A table that is open for writing: how each source column is bound to a column on the target. */
#ifndef PGCDC_TARGET_POSTGRES_BOUND_TABLE_H
#define PGCDC_TARGET_POSTGRES_BOUND_TABLE_H

#include "target/postgres/notes_json.h"
#include "target/postgres/types.h"

/* Its strings are borrowed from the table's relation. */
struct bound_column {
    size_t index;     /* into the values of a row operation */
    int attnum;       /* on the target */
    const char *name; /* quoted */
    const char *type; /* the target's type */
    const char *base; /* the same without domain and modifier */
    const char *equality_operator;
    const struct codec *codec;
    uint32_t element_oid; /* the type's oid, if its values can be sent in a binary array; else 0 */
    bool is_embedded;     /* its JSON values are nested in the line */
    bool has_binary_form; /* COPY can send it in binary */
    bool is_array;
    bool is_skipped;         /* it is generated or missing, so it is never written */
    bool is_identity_always; /* it can be inserted, but not updated */
    bool leads_index;        /* it is the first column of an index that finds rows */
    bool needs_value_check;  /* the target's type may not store every value exactly */
    bool can_prefilter;      /* its = operator is true for all values that have the same text */
};

/* A key that is built after the snapshot's rows have been loaded. */
struct deferred_key {
    bool is_pending;
    bool resets_replica_identity;
    bool is_table_uncommitted; /* the same transaction has created the table */
    bool is_noted; /* the table's notes record it, since a chunked copy outlasts the transaction */
};

/* The `driver_data` of a table. */
struct bound_table {
    struct target_table *engine_table;
    struct table_schema *schema;      /* that of `engine_table`, with the metadata columns */
    struct target_relation *relation; /* owned; NULL until the table exists */
    struct deferred_key deferred_key;

    /* bound_table_bind() sets these. */
    struct bound_column *columns; /* for each column of `schema` */
    const struct bound_column *columns_end;
    const char *name;  /* quoted and qualified */
    const char *only;  /* "ONLY " or "" */
    bool has_triggers; /* triggers, rules or foreign keys see each change */
    bool has_key_index;
    bool has_unique_key; /* an index immediately rejects a duplicate key */
    bool has_other_unique_index;
    bool has_identity_always;
    bool supports_binary_copy;
    bool needs_value_check;
    struct resolved_type_list source_types; /* resolved for the first value check */

    /* The transactions with a lower number have verified that `relation` is current. */
    uint64_t verified_before;
    /* How many truncates the transaction of that number has applied. */
    uint64_t truncating_transaction;
    unsigned truncate_count;
    /* During a snapshot that needs no key lookup: the table that its rows are copied into. */
    const char *load_destination;
    struct staging_table *staging_table; /* NULL unless it has a snapshot staged */
    /* The attempts to lock the table for a swap: see table_swap.h. */
    int64_t next_swap_ms;
    unsigned swap_timeout_count;
    unsigned swap_conflict_count; /* of replacements that were discarded */
};

/* Returns the bound table of an open `table`. */
static inline struct bound_table *bound_table_get(const struct target_table *table)
{
    return table->driver_data;
}

/* Binds each column of the schema to the relation's column with its attnum in `notes`. */
void bound_table_bind(struct bound_table *table, const struct table_notes *notes);
/* Frees `table` and what it owns. */
void bound_table_free(struct bound_table *table);
/* Appends the names of the written columns, separated by commas, with `prefix` before each. */
void bound_table_add_column_names(const struct bound_table *table, const char *prefix,
                                  struct buf *sql);
/* Appends the names of the key columns, separated by commas. */
void bound_table_add_key_names(const struct bound_table *table, struct buf *sql);

#endif
