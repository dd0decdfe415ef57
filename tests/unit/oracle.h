/* jansson as the judge of the scanner, for the unit test and the fuzzer. */
#ifndef PGCDC_TESTS_ORACLE_H
#define PGCDC_TESTS_ORACLE_H

#include "base/json_util.h"
#include "format/scanner.h"

enum { ORACLE_FLAGS = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL };

static inline bool oracle_value_is(struct value v, const json_t *expected)
{
    static const uint8_t kinds[] = {
        [JSON_OBJECT] = VALUE_OBJECT, [JSON_ARRAY] = VALUE_ARRAY, [JSON_STRING] = VALUE_STRING,
        [JSON_REAL] = VALUE_NUMBER,   [JSON_TRUE] = VALUE_BOOL,   [JSON_FALSE] = VALUE_BOOL,
        [JSON_NULL] = VALUE_NULL};
    json_t *actual = json_loadb(v.data, v.len, ORACLE_FLAGS, NULL);
    const char *text = json_string_value(expected);
    bool same = json_equal(actual, expected) && v.kind == kinds[json_typeof(expected)] &&
                v.escaped == (text && memchr(v.data, '\\', v.len));

    json_decref(actual);
    return same && (!text || strlen(text) < json_string_length(expected) ||
                    value_spells(v, span_from_text(text)));
}

static inline bool oracle_fields_are(const struct fields *f, json_t *expected)
{
    struct buf name = {0};
    struct buf scratch = {0};
    bool same = oracle_value_is(f->whole, expected) &&
                f->count == json_array_size(expected) + json_object_size(expected);

    for (size_t i = 0; same && i < f->count; i++) {
        name.len = 0;
        buf_add_span(&name, value_text(f->items[i].name, &scratch));
        same = oracle_value_is(f->items[i].value,
                               json_is_array(expected)
                                   ? json_array_get(expected, i)
                                   : json_object_get(expected, buf_get_text(&name)));
    }
    buf_release(&name);
    buf_release(&scratch);
    return same;
}

/* Where the two differ by design: the scanner neither converts values nor compares names. */
static inline bool oracle_abstains(const json_error_t *problem)
{
    enum json_error_code code = json_error_code(problem);

    return code == json_error_numeric_overflow || code == json_error_duplicate_key ||
           code == json_error_null_byte_in_key || strstr(problem->text, "invalid Unicode");
}

/* Whether fields_scan() takes `text` if jansson does, and finds the same in it. */
static inline bool oracle_agrees(struct fields *f, struct span text)
{
    struct error err = {0};
    json_error_t problem;
    json_t *doc = json_loadb(text.data, text.len,
                             (ORACLE_FLAGS & ~JSON_DECODE_ANY) | JSON_REJECT_DUPLICATES, &problem);
    bool taken = fields_scan(f, text, &err);
    bool agrees = doc ? (taken ? oracle_fields_are(f, doc) : strstr(err.message, "nested") != NULL)
                      : !taken || oracle_abstains(&problem);

    /* jansson overlooks a zero byte after a number or a word. */
    if (memchr(text.data, 0, text.len))
        agrees = !taken;
    error_clear(&err);
    json_decref(doc);
    return agrees && taken == fields_are_valid(text);
}

#endif
