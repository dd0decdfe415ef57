/* Reads and writes structs by their member tables, and maps the scalar types. */
#include "format/json_mapping.h"

#include <limits.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "types/text.h"

/* Makes `reader` the owner of `allocation`, and returns it. */
static void *adopt_allocation(struct json_reader *reader, void *allocation)
{
    reader->allocations =
        mem_grow(reader->allocations, &reader->capacity, reader->count + 1, sizeof(void *));
    return reader->allocations[reader->count++] = allocation;
}

void *json_reader_allocate(struct json_reader *reader, size_t count, size_t size)
{
    return adopt_allocation(reader, mem_alloc_zeroed(count, size));
}

void json_reader_release(struct json_reader *reader)
{
    for (size_t i = 0; i < reader->count; i++)
        free(reader->allocations[i]);
    free(reader->allocations);
    *reader = (struct json_reader){0};
}

/* Returns the compact serialization of `json`, which `reader` owns. */
static const char *serialize_json(struct json_reader *reader, const json_t *json)
{
    struct buf text = {0};

    json_util_write(&text, json);
    return adopt_allocation(reader, buf_detach(&text));
}

static bool read_text(struct json_reader *reader, const json_t *json, void *value)
{
    (void)reader;
    if (json_is_string(json))
        *(const char **)value = json_string_value(json);
    return json_is_string(json);
}

/* An error message may quote a path or a name in any encoding, but jansson accepts only UTF-8. */
static json_t *write_text(const void *value)
{
    const char *text = *(const char *const *)value;
    json_t *json = json_string(text);
    struct buf valid = {0};

    if (json || !text)
        return json;
    for (const char *end = text + strlen(text); text < end;) {
        size_t length = *text & 0x80 ? text_get_character_length(text, end) : 1;

        buf_add(&valid, length ? text : "?", length ? length : 1);
        text += length ? length : 1;
    }
    json = json_string(buf_get_text(&valid));
    buf_release(&valid);
    return json;
}

static bool read_raw(struct json_reader *reader, const json_t *json, void *value)
{
    if (!json_is_null(json))
        *(const char **)value = serialize_json(reader, json);
    return !json_is_null(json);
}

static json_t *write_raw(const void *value)
{
    return json_loads(*(const char *const *)value, JSON_DECODE_ANY, NULL);
}

static bool read_bool(struct json_reader *reader, const json_t *json, void *value)
{
    (void)reader;
    *(bool *)value = json_is_true(json);
    return json_is_boolean(json);
}

static json_t *write_bool(const void *value)
{
    return json_boolean(*(const bool *)value);
}

/* Defines `name`_MAPPING for integers of `type` from `min` to `max`. */
#define DEFINE_INTEGER_MAPPING(name, type, min, max)                                     \
    static bool read_##type(struct json_reader *reader, const json_t *json, void *value) \
    {                                                                                    \
        json_int_t number = json_integer_value(json);                                    \
        (void)reader;                                                                    \
        if (!json_is_integer(json) || number < (min) || number > (max))                  \
            return false;                                                                \
        *(type *)value = (type)number;                                                   \
        return true;                                                                     \
    }                                                                                    \
    static json_t *write_##type(const void *value)                                       \
    {                                                                                    \
        return json_integer((json_int_t)(*(const type *)value));                         \
    }                                                                                    \
    const struct json_mapping name##_MAPPING = {sizeof(type), .read = read_##type,       \
                                                .write = write_##type}

DEFINE_INTEGER_MAPPING(INT, int, INT_MIN, INT_MAX);
DEFINE_INTEGER_MAPPING(INT64, int64_t, INT64_MIN, INT64_MAX);
DEFINE_INTEGER_MAPPING(OID, uint32_t, 0, UINT32_MAX);
DEFINE_INTEGER_MAPPING(LSN, lsn_t, 0, INT64_MAX);
const struct json_mapping TEXT_MAPPING = {sizeof(char *), .read = read_text, .write = write_text};
const struct json_mapping RAW_MAPPING = {sizeof(char *), .read = read_raw, .write = write_raw};
const struct json_mapping BOOL_MAPPING = {sizeof(bool), .read = read_bool, .write = write_bool};

static const void *load_pointer(const char *address)
{
    const void *pointer;

    memcpy(&pointer, address, sizeof pointer);
    return pointer;
}

static void store_pointer(char *address, const void *pointer)
{
    memcpy(address, &pointer, sizeof pointer);
}

static size_t load_count(const struct json_member *member, const char *object)
{
    return *(const size_t *)(const void *)(object + member->count_offset);
}

static bool is_member_empty(const struct json_member *member, const char *object)
{
    if (member->is_redundant && member->is_redundant(object))
        return true;
    switch (member->form) {
    case JSON_FORM_VALUE:
        return json_mapping_is_empty(member->mapping, object + member->offset);
    case JSON_FORM_POINTER:
        return !load_pointer(object + member->offset);
    case JSON_FORM_ARRAY:
        return !load_count(member, object);
    case JSON_FORM_OPTIONAL:
        return !load_count(member, object) && !object[member->presence_offset];
    default:
        return true;
    }
}

bool json_mapping_is_empty(const struct json_mapping *mapping, const void *value)
{
    if (mapping->is_empty)
        return mapping->is_empty(value);
    for (size_t i = 0; i < mapping->member_count; i++)
        if (!is_member_empty(&mapping->members[i], value))
            return false;
    for (size_t i = 0; !mapping->members && i < mapping->size; i++)
        if (((const char *)value)[i])
            return false;
    return true;
}

static json_t *new_empty_value(const struct json_member *member, const void *object)
{
    return member->new_empty_value ? member->new_empty_value(object) : NULL;
}

static const struct json_member *find_member(const struct json_mapping *mapping, const char *key)
{
    for (size_t i = 0; i < mapping->member_count; i++)
        if (strcmp(mapping->members[i].key, key) == 0)
            return &mapping->members[i];
    return NULL;
}

static void read_member(const struct json_member *member, struct json_reader *reader,
                        const json_t *json, char *object)
{
    const struct json_mapping *mapping = member->mapping;

    if (member->form == JSON_FORM_VALUE) {
        json_mapping_read(mapping, reader, json, object + member->offset);
    } else if (member->form == JSON_FORM_POINTER && json_is_object(json)) {
        void *referent = json_reader_allocate(reader, 1, mapping->size);

        json_mapping_read(mapping, reader, json, referent);
        store_pointer(object + member->offset, referent);
    } else if ((member->form == JSON_FORM_ARRAY || member->form == JSON_FORM_OPTIONAL) &&
               json_is_array(json)) {
        size_t *count = (void *)(object + member->count_offset);

        store_pointer(object + member->offset,
                      json_mapping_read_array(mapping, reader, json, count));
        if (member->form == JSON_FORM_OPTIONAL)
            object[member->presence_offset] = true;
    }
}

/* Returns true if writing `object`, which was read from `json`, needs no recorded layout. */
static bool has_default_layout(const struct json_mapping *mapping, json_t *json, const void *object)
{
    void *iterator = json_object_iter(json);

    for (size_t i = 0; i < mapping->member_count; i++) {
        const struct json_member *member = &mapping->members[i];

        if (is_member_empty(member, object)) {
            json_t *expected = new_empty_value(member, object);

            if (!expected)
                continue;

            bool is_equal = json_equal(expected, json_object_iter_value(iterator));
            json_decref(expected);
            if (!is_equal)
                return false;
        }
        if (!iterator || strcmp(json_object_iter_key(iterator), member->key) != 0)
            return false;
        iterator = json_object_iter_next(json, iterator);
    }
    return !iterator;
}

/* Returns the `wire_layout` of `object`, which was read from `json`. */
static const char *build_layout(const struct json_mapping *mapping, struct json_reader *reader,
                                json_t *json, const void *object)
{
    json_t *entries = json_array();
    const char *key;
    json_t *value;

    json_object_foreach (json, key, value) {
        const struct json_member *member = find_member(mapping, key);
        bool is_in_struct = member && !is_member_empty(member, object);

        json_array_append_new(entries, json_pack("[sO*]", key, is_in_struct ? NULL : value));
    }

    const char *layout = serialize_json(reader, entries);
    json_decref(entries);
    return layout;
}

void json_mapping_read(const struct json_mapping *mapping, struct json_reader *reader,
                       const json_t *json, void *value)
{
    if (mapping->read) {
        mapping->read(reader, json, value);
        return;
    }
    if (mapping->defaults)
        memcpy(value, mapping->defaults, mapping->size);
    if (!json_is_object(json))
        return;
    for (size_t i = 0; i < mapping->member_count; i++) {
        const json_t *member_value = json_object_get(json, mapping->members[i].key);

        if (member_value)
            read_member(&mapping->members[i], reader, member_value, value);
    }
    /* jansson's iterators need a mutable object, though they do not change it. */
    if (mapping->layout_offset && !has_default_layout(mapping, (json_t *)json, value))
        store_pointer((char *)value + mapping->layout_offset,
                      build_layout(mapping, reader, (json_t *)json, value));
}

/* A mistyped scalar is skipped. A mistyped object becomes an empty struct, for callers to reject.
 */
void *json_mapping_read_array(const struct json_mapping *mapping, struct json_reader *reader,
                              const json_t *json, size_t *count)
{
    char *items = json_reader_allocate(reader, json_array_size(json), mapping->size);

    *count = 0;
    for (size_t i = 0; i < json_array_size(json); i++) {
        char *item = items + *count * mapping->size;

        if (!mapping->read)
            json_mapping_read(mapping, reader, json_array_get(json, i), item);
        else if (!mapping->read(reader, json_array_get(json, i), item))
            continue;
        ++*count;
    }
    return items;
}

/* Returns a new reference to the value of `member`, or NULL if it is omitted. */
static json_t *write_member(const struct json_member *member, const char *object)
{
    const char *address = object + member->offset;

    if (is_member_empty(member, object))
        return new_empty_value(member, object);
    if (member->form == JSON_FORM_VALUE)
        return json_mapping_write(member->mapping, address);
    if (member->form == JSON_FORM_POINTER)
        return json_mapping_write(member->mapping, load_pointer(address));
    return json_mapping_write_array(member->mapping, load_pointer(address),
                                    load_count(member, object));
}

/* Adds the members that `layout` lists to `json`, in its order. */
static void write_layout_members(const struct json_mapping *mapping, const char *layout,
                                 const void *object, json_t *json)
{
    json_t *entries = json_loads(layout, 0, NULL);

    ASSERT(entries != NULL);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *key = json_string_value(json_array_get(json_array_get(entries, i), 0));
        json_t *recorded = json_array_get(json_array_get(entries, i), 1);
        const struct json_member *member = find_member(mapping, key);

        if (member && !(recorded && is_member_empty(member, object)))
            json_object_set_new(json, key, write_member(member, object));
        else
            json_object_set(json, key, recorded);
    }
    json_decref(entries);
}

json_t *json_mapping_write(const struct json_mapping *mapping, const void *value)
{
    if (mapping->write)
        return mapping->write(value);

    const char *layout =
        mapping->layout_offset ? load_pointer((const char *)value + mapping->layout_offset) : NULL;
    json_t *json = json_object();

    if (layout)
        write_layout_members(mapping, layout, value, json);
    for (size_t i = 0; i < mapping->member_count; i++) {
        const struct json_member *member = &mapping->members[i];

        /* jansson ignores a NULL value. */
        if (!layout || !(is_member_empty(member, value) || json_object_get(json, member->key)))
            json_object_set_new(json, member->key, write_member(member, value));
    }
    return json;
}

json_t *json_mapping_write_array(const struct json_mapping *mapping, const void *items,
                                 size_t count)
{
    json_t *json = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(json,
                              json_mapping_write(mapping, (const char *)items + i * mapping->size));
    return json;
}
