/* A table with a column of each type that partition keys or columnar targets convert. */
#ifndef PGCDC_TESTS_FUZZ_TABLE_H
#define PGCDC_TESTS_FUZZ_TABLE_H

#include "format/scanner.h"
#include "types/type_oid.h"

#define COLUMN(column_name, type_name, oid, modifier)                                       \
    {                                                                                       \
        .name = (column_name), .type = (type_name), .base_oid = (oid), .typmod = (modifier) \
    }

static const struct column COLUMNS[] = {
    COLUMN("id", "integer", OID_INT4, -1),
    COLUMN("kind", "text", OID_TEXT, -1),
    COLUMN("flag", "boolean", OID_BOOL, -1),
    COLUMN("small", "smallint", OID_INT2, -1),
    COLUMN("big", "bigint", OID_INT8, -1),
    COLUMN("price", "numeric(20,4)", OID_NUMERIC, (20 << 16 | 4) + 4),
    COLUMN("ratio", "real", OID_FLOAT4, -1),
    COLUMN("weight", "double precision", OID_FLOAT8, -1),
    COLUMN("day", "date", OID_DATE, -1),
    COLUMN("local", "timestamp without time zone", OID_TIMESTAMP, -1),
    COLUMN("at", "timestamp with time zone", OID_TIMESTAMPTZ, -1),
    COLUMN("uid", "uuid", OID_UUID, -1),
    COLUMN("data", "bytea", OID_BYTEA, -1),
    COLUMN("tags", "text[]", OID_TEXT_ARRAY, -1),
    COLUMN("flags", "boolean[]", OID_BOOL_ARRAY, -1),
};

enum { COLUMN_COUNT = COUNT_OF(COLUMNS) };

static inline const struct table_schema *get_table(void)
{
    static const struct table_catalog CATALOG = {.has_standard_bounds = true,
                                                 .has_bytewise_bounds = true};
    static const struct table_schema *table;

    if (!table)
        table = table_schema_derive(&(struct table_schema){.nspname = "public",
                                                           .relname = "items",
                                                           .columns = COLUMNS,
                                                           .column_count = COLUMN_COUNT,
                                                           .catalog = &CATALOG});
    return table;
}

/* Fills `row` from the JSON array `line`. Returns false unless it has a value for each column. */
static inline bool scan_row(struct span line, struct value row[COLUMN_COUNT])
{
    struct fields values = {0};
    struct error err = {0};
    bool is_row = fields_scan(&values, line, &err) && values.count == COLUMN_COUNT;

    for (size_t i = 0; is_row && i < COLUMN_COUNT; i++)
        row[i] = values.items[i].value;
    fields_release(&values);
    error_clear(&err);
    return is_row;
}

#endif
