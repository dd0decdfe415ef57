/*
 * ClickHouse's types: their names, their values in RowBinary, and SQL that converts them.
 *
 * A stored value is Nullable, unless it is in the key. An array cannot be, so it is stored as two
 * columns: a UInt8 that is 1 for NULL, and the array.
 */
#ifndef PGCDC_TARGET_CLICKHOUSE_TYPES_H
#define PGCDC_TARGET_CLICKHOUSE_TYPES_H

#include "model/table_schema.h"
#include "types/datum.h"

struct datum_type clickhouse_get_type(const struct column *column);
/* Adds the name of `type`. */
void clickhouse_add_type(struct buf *sql, struct datum_type type, bool is_nullable);

/* Adds `value` in RowBinary as a Nullable. Returns false, and adds nothing, if it does not fit. */
bool clickhouse_encode(struct datum_type type, const struct column *column, struct value value,
                       struct buf *out);
/* Adds a NULL. */
void clickhouse_encode_null(struct datum_type type, struct buf *out);
/* Moves the first result of clickhouse_encode() in `rest` to `value`. False if it is incomplete. */
bool clickhouse_consume_value(struct datum_type type, struct span *rest, struct span *value);
/* These add and remove a String that is not Nullable. */
void clickhouse_encode_string(struct span text, struct buf *out);
bool clickhouse_consume_string(struct span *rest, struct span *text);

/* Adds an SQL expression for `value`, a result of clickhouse_encode() that is not NULL. */
void clickhouse_add_constant(struct buf *sql, struct datum_type type, struct span value);
/* Adds an SQL expression that converts `expression` to `to`, a result of datum_type_merge(). */
void clickhouse_add_conversion(struct buf *sql, const char *expression, struct datum_type from,
                               struct datum_type to);

#endif
