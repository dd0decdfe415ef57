/* Values of partition key columns, which compare and hash as they do in PostgreSQL. */
#ifndef PGCDC_MODEL_PARTITION_VALUE_H
#define PGCDC_MODEL_PARTITION_VALUE_H

#include "base/arena.h"
#include "model/table_schema.h"

enum partition_type {
    PARTITION_TYPE_UNSUPPORTED,
    PARTITION_TYPE_INTEGER,
    PARTITION_TYPE_BOOL,
    PARTITION_TYPE_TIME, /* date, timestamp and timestamptz */
    PARTITION_TYPE_NUMERIC,
    PARTITION_TYPE_UUID,
    PARTITION_TYPE_TEXT,
    PARTITION_TYPE_ENUM, /* supports only equality */
};

/* The first three are in sort order. */
enum partition_value_kind {
    PARTITION_MINVALUE,
    PARTITION_DATUM,
    PARTITION_MAXVALUE,
    PARTITION_NULL,
};

/* Datums of one type are ordered by `number`, then by `bytes`. */
struct partition_value {
    enum partition_value_kind kind;
    const char *text; /* of a datum in a bound: the server's text; else NULL */
    int64_t number;
    struct span bytes;
};

/* Returns the class of the type of `column`. */
enum partition_type partition_type_from_column(const struct column *column);

/* Sets `number` and `bytes` of a datum from its `text`. Returns false if that is not supported. */
bool partition_value_convert_text(struct partition_value *value, const struct column *column,
                                  struct arena *arena);
/* Sets `value` from the JSON value of a row. Returns false if that is absent or invalid. */
bool partition_value_from_json(struct partition_value *value, const struct column *column,
                               struct value json, struct arena *arena);

/* Compares `count` converted values of each side as a row. Returns a number as for qsort(). */
int partition_value_compare(const struct partition_value *a, const struct partition_value *b,
                            size_t count);

#define PARTITION_HASH_SEED UINT64_C(0x7A5B22367996DCFD)
#define PARTITION_HASH_INCREMENT UINT64_C(0x49A0F4DD15E5A8E3)

/* Returns `row_hash`, which starts as 0, combined with `value` as hash partitioning does it. */
uint64_t partition_value_combine_hash(uint64_t row_hash, const struct partition_value *value,
                                      enum partition_type type);

#endif
