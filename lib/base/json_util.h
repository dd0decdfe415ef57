/* Helpers over jansson, for the modules that read or write JSON at a boundary. */
#ifndef PGCDC_BASE_JSON_UTIL_H
#define PGCDC_BASE_JSON_UTIL_H

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/lsn.h"

/* Parses `text`. Returns a new reference, or NULL with STATUS_PERMANENT. */
json_t *json_util_parse(struct span text, struct error *err);
/* Adds compact JSON. */
void json_util_write(struct buf *out, const json_t *doc);
/* Adds compact JSON and a newline. Steals `doc`. */
void json_util_write_line(struct buf *out, json_t *doc);

/* Returns a new reference to a number, or to null for LSN_NONE. */
json_t *json_util_new_lsn(lsn_t lsn);

/* These return a member of `object`; NULL, 0 or false if it is absent or of another type. */
const char *json_get_text(const json_t *object, const char *key);
int64_t json_get_int(const json_t *object, const char *key);
uint32_t json_get_oid(const json_t *object, const char *key);
lsn_t json_get_lsn(const json_t *object, const char *key);
bool json_get_flag(const json_t *object, const char *key);
bool json_text_equals(const json_t *object, const char *key, const char *text);
/* Returns true if the member `key` is equal in both objects, or absent from both. */
bool json_members_equal(const json_t *a, const json_t *b, const char *key);

/* Returns the first object in `array` whose member `key` has this value, or NULL. Borrowed. */
json_t *json_find_by_int(const json_t *array, const char *key, int64_t number);
json_t *json_find_by_text(const json_t *array, const char *key, const char *text);

#endif
