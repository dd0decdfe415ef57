/* The stored form of a backfill's cursor, which a sink keeps without interpreting it. */
#ifndef PGCDC_CAPTURE_BACKFILL_CURSOR_JSON_H
#define PGCDC_CAPTURE_BACKFILL_CURSOR_JSON_H

#include "capture/backfill/cursor.h"
#include "capture/backfill/key_list.h"
#include "model/table_schema.h"

/* Returns the JSON of `cursor`, which must have a last_key. The caller frees it. */
char *cursor_json_encode(const struct backfill_cursor *cursor);
/* Fills the zeroed `cursor`. Returns false, and leaves it zeroed, if `json` is NULL or invalid. */
bool cursor_json_decode(const char *json, struct backfill_cursor *cursor);
/*
 * Appends the column values of `encoded_key` to `keys`. Returns false if its columns are not the
 * key columns of `table`.
 */
bool cursor_json_decode_key(const struct table_schema *table, const char *encoded_key,
                            struct key_list *keys);

#endif
