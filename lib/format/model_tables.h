/*
 * What the tables of the model's JSON objects share. Each table lists the members of one object in
 * the order in which they are written. Private to lib/format.
 */
#ifndef PGCDC_FORMAT_MODEL_TABLES_H
#define PGCDC_FORMAT_MODEL_TABLES_H

#include "format/json_mapping.h"

/*
 * These describe a member of STRUCT, which is defined before each table. The last argument says
 * what to write for an empty member, and may be followed by designated initializers.
 */
/* clang-format off */
#define SCALAR_MAPPING(name) _Generic(((STRUCT *)0)->name, \
    const char *: &TEXT_MAPPING, char *: &TEXT_MAPPING, bool: &BOOL_MAPPING, int: &INT_MAPPING, \
    int64_t: &INT64_MAPPING, uint32_t: &OID_MAPPING, lsn_t: &LSN_MAPPING)
#define SCALAR(key, name, ...) VALUE(key, name, *SCALAR_MAPPING(name), __VA_ARGS__)
#define VALUE(key, name, of, ...) \
    {key, JSON_FORM_VALUE, &(of), offsetof(STRUCT, name), .new_empty_value = __VA_ARGS__}
#define POINTER(key, name, of, ...) \
    {key, JSON_FORM_POINTER, &(of), offsetof(STRUCT, name), .new_empty_value = __VA_ARGS__}
#define ARRAY(key, name, count, of, ...) \
    {key, JSON_FORM_ARRAY, &(of), offsetof(STRUCT, name), offsetof(STRUCT, count), \
     .new_empty_value = __VA_ARGS__}
#define LIST(key, name, of, ...) ARRAY(key, name.items, name.count, of, __VA_ARGS__)
#define OPTIONAL(key, name, count, presence, of, ...) \
    {key, JSON_FORM_OPTIONAL, &(of), offsetof(STRUCT, name), offsetof(STRUCT, count), \
     offsetof(STRUCT, presence), .new_empty_value = __VA_ARGS__}
#define CONSTANT(key, new_value) {key, JSON_FORM_CONSTANT, .new_empty_value = (new_value)}
#define OMITTED NULL

#define MEMBERS(...) \
    .size = sizeof(STRUCT), .members = (const struct json_member[]){__VA_ARGS__}, \
    .member_count = sizeof((const struct json_member[]){__VA_ARGS__}) / sizeof(struct json_member)
/* Like MEMBERS, for a struct with `wire_layout`. */
#define OBJECT(...) MEMBERS(__VA_ARGS__), .layout_offset = offsetof(STRUCT, wire_layout)

#define DEFINE_CONSTANT(name, value) \
    static inline json_t *name(const void *object) { (void)object; return value; }
DEFINE_CONSTANT(new_null, json_null())
DEFINE_CONSTANT(new_zero, json_integer(0))
DEFINE_CONSTANT(new_false, json_false())
DEFINE_CONSTANT(new_array, json_array())
/* clang-format on */

/* Channel messages embed these parts of schemas and events. */
extern const struct json_mapping COLUMN_MAPPING, FIRST_RECORD_MAPPING, BACKFILL_MAPPING,
    COMMIT_ID_MAPPING, FILTER_MAPPING;

#endif
