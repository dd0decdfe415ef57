/* Simulates DDL on a source table, and builds the schemas that a producer would send for it. */
#ifndef PGCDC_TESTS_SOURCE_TABLE_H
#define PGCDC_TESTS_SOURCE_TABLE_H

#include <stdlib.h>

#include "model/table_schema.h"

enum { SOURCE_MAX_ATTNUM = 23 };

struct source_column {
    char name[8];
    const char *type;
    int stamp;
    int drop_xid; /* 0 unless it is dropped */
};

/* A copy of this struct preserves one version of the table. */
struct source_table {
    const char *name;
    uint32_t oid;
    uint32_t membership;
    uint32_t file;
    int clock; /* increases with each DDL statement; serves as both LSN and xid */
    int width;
    struct source_column columns[SOURCE_MAX_ATTNUM + 1]; /* indexed by attnum */
};

static inline void source_rename_column(struct source_table *table, int attnum, const char *name)
{
    snprintf(table->columns[attnum].name, sizeof table->columns[attnum].name, "%s", name);
    table->clock += 10;
}

static inline void source_add_column(struct source_table *table, const char *name, const char *type)
{
    table->columns[++table->width] = (struct source_column){.type = type, .stamp = table->clock};
    source_rename_column(table, table->width, name);
}

static inline void source_drop_column(struct source_table *table, int attnum)
{
    table->columns[attnum].drop_xid = table->clock += 10;
}

static inline void source_alter_type(struct source_table *table, int attnum, const char *type,
                                     bool rewrites)
{
    table->columns[attnum].type = type;
    table->columns[attnum].stamp = table->clock += 10;
    table->file += rewrites;
}

/* Returns a table (id integer PRIMARY KEY, a text, b text). */
static inline struct source_table source_create_table(const char *name, uint32_t oid)
{
    struct source_table table = {
        .name = name, .oid = oid, .membership = oid + 1000, .file = 1, .clock = 70};

    source_add_column(&table, "id", "integer");
    source_add_column(&table, "a", "text");
    source_add_column(&table, "b", "text");
    return table;
}

/* Returns a new schema like `draft` with the catalog of `table`. */
static inline struct table_schema *source_attach_catalog(struct table_schema draft,
                                                         const struct source_table *table)
{
    struct catalog_column columns[SOURCE_MAX_ATTNUM];
    struct dropped_column dropped[SOURCE_MAX_ATTNUM];
    struct table_storage storage = {.oid = table->oid, .file = table->file};
    struct table_catalog catalog = {.seen_at = (lsn_t)table->clock,
                                    .width = table->width,
                                    .columns = columns,
                                    .dropped = dropped,
                                    .storage = &storage,
                                    .storage_count = 1};

    for (int attnum = 1; attnum <= table->width; attnum++) {
        const struct source_column *column = &table->columns[attnum];

        if (column->drop_xid)
            dropped[catalog.dropped_count++] =
                (struct dropped_column){.number = attnum, .xid = (uint32_t)column->drop_xid};
        else
            columns[catalog.column_count++] = (struct catalog_column){.name = column->name,
                                                                      .number = attnum,
                                                                      .type = column->type,
                                                                      .stamp = column->stamp};
    }
    draft.catalog = &catalog;
    return table_schema_derive(&draft);
}

/*
 * Returns the schema for a change of the version `changed`, read when the catalog is that of
 * `current`. `changed` is NULL for a snapshot, and `current` for a table that is unpublished.
 */
static inline struct table_schema *source_build_schema(const struct source_table *changed,
                                                       const struct source_table *current)
{
    const struct source_table *table = changed ? changed : current;
    const char *key_name = table->columns[1].name;
    struct column columns[SOURCE_MAX_ATTNUM];
    struct table_schema draft = {
        .nspname = "public",
        .relname = table->name,
        .oid = table->oid,
        .membership = (current ? current : table)->membership,
        .replica_identity = REPLICA_IDENTITY_DEFAULT,
        .key_names = {&key_name, 1},
        .columns = columns,
        .transaction.xid = changed ? (uint32_t)changed->clock + 1 : 0,
    };

    for (int attnum = 1; attnum <= table->width; attnum++)
        if (!table->columns[attnum].drop_xid)
            columns[draft.column_count++] = (struct column){.name = table->columns[attnum].name,
                                                            .type = table->columns[attnum].type,
                                                            .typmod = -1};
    return current ? source_attach_catalog(draft, current) : table_schema_derive(&draft);
}

#endif
