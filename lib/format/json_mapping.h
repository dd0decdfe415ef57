/*
 * Converts between structs and JSON, driven by a table of each object's members. Private to
 * lib/format.
 *
 * A member is empty if it is 0, false, NULL or a list without elements. A parsed object is written
 * again with the same members in the same order. If it differs from what the table alone would
 * produce, the reader records that in the struct's `wire_layout`: a JSON array with [key] for each
 * member whose value is in the struct, and [key, value] for each unknown, mistyped or empty one.
 */
#ifndef PGCDC_FORMAT_JSON_MAPPING_H
#define PGCDC_FORMAT_JSON_MAPPING_H

#include "base/json_util.h"

/* Owns the memory that parsed structs point to, besides the JSON itself. Starts zeroed. */
struct json_reader {
    void **allocations;
    size_t count;
    size_t capacity;
};

enum json_member_form {
    JSON_FORM_VALUE,    /* the struct contains the value */
    JSON_FORM_POINTER,  /* it points to one object, or is NULL */
    JSON_FORM_ARRAY,    /* it points to elements, and has their count */
    JSON_FORM_OPTIONAL, /* like an array, with a bool that tells an empty array from none */
    JSON_FORM_CONSTANT, /* it does not store the member, which is always empty */
};

struct json_member {
    const char *key;
    enum json_member_form form;
    const struct json_mapping *mapping;
    size_t offset;
    size_t count_offset;
    size_t presence_offset;
    /* Returns what to write if the member is empty. NULL, or a NULL result, omits the member. */
    json_t *(*new_empty_value)(const void *object);
    /* Returns true if the member counts as empty whatever its value. May be NULL. */
    bool (*is_redundant)(const void *object);
};

/* How one C type maps to JSON: as an object with `members`, or else through the three functions. */
struct json_mapping {
    size_t size;
    const struct json_member *members;
    size_t member_count;
    size_t layout_offset; /* of `wire_layout`; 0 if the struct has none */
    const void *defaults; /* the struct before reading; NULL for zeros */

    /* Returns false, and leaves `value` unchanged, if `json` has another type. */
    bool (*read)(struct json_reader *reader, const json_t *json, void *value);
    json_t *(*write)(const void *value);
    bool (*is_empty)(const void *value); /* NULL: a value is empty if all its bytes are zero */
};

/* The mappings of const char *, bool, int, int64_t, uint32_t and lsn_t. */
extern const struct json_mapping TEXT_MAPPING, BOOL_MAPPING, INT_MAPPING, INT64_MAPPING,
    OID_MAPPING, LSN_MAPPING;
/* Maps any JSON value but null to a const char * with its compact serialization. */
extern const struct json_mapping RAW_MAPPING;

/* Fills `value` from `json`. It then points into `json` and `reader`. */
void json_mapping_read(const struct json_mapping *mapping, struct json_reader *reader,
                       const json_t *json, void *value);
/* Returns the elements of the array `json`, which `reader` owns, and sets *count. */
void *json_mapping_read_array(const struct json_mapping *mapping, struct json_reader *reader,
                              const json_t *json, size_t *count);
/* Returns a new reference to the JSON form of `value`. */
json_t *json_mapping_write(const struct json_mapping *mapping, const void *value);
/* Returns a new reference to an array of the `count` elements at `items`. */
json_t *json_mapping_write_array(const struct json_mapping *mapping, const void *items,
                                 size_t count);
/* Returns true if `value` is empty; for a struct, if all of its members are. */
bool json_mapping_is_empty(const struct json_mapping *mapping, const void *value);

/* Returns `count` zeroed elements that `reader` owns. */
void *json_reader_allocate(struct json_reader *reader, size_t count, size_t size);
/* Frees what the structs that `reader` has filled point to. */
void json_reader_release(struct json_reader *reader);

#endif
