#include "base/json_util.h"

json_t *json_util_parse(struct span text, struct error *err)
{
    json_error_t problem;
    json_t *doc = json_loadb(text.data ? text.data : "", text.len, 0, &problem);

    if (!doc) {
        /* jansson goes on to quote the input, which may hold what a filter is there to hide. */
        const char *quote = strstr(problem.text, " near ");
        size_t len = quote ? (size_t)(quote - problem.text) : strlen(problem.text);

        error_set(err, STATUS_PERMANENT, "invalid JSON: %.*s", (int)len, problem.text);
    }
    return doc;
}

static int append_to_buf(const char *bytes, size_t len, void *out)
{
    buf_add(out, bytes, len);
    return 0;
}

void json_util_write(struct buf *out, const json_t *doc)
{
    json_dump_callback(doc, append_to_buf, out, JSON_COMPACT | JSON_ENCODE_ANY);
}

void json_util_write_line(struct buf *out, json_t *doc)
{
    json_util_write(out, doc);
    buf_add_char(out, '\n');
    json_decref(doc);
}

json_t *json_util_new_lsn(lsn_t lsn)
{
    return lsn == LSN_NONE ? json_null() : json_integer((json_int_t)lsn);
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

uint32_t json_get_oid(const json_t *object, const char *key)
{
    int64_t n = json_get_int(object, key);

    return n > 0 && n <= UINT32_MAX ? (uint32_t)n : 0;
}

lsn_t json_get_lsn(const json_t *object, const char *key)
{
    int64_t n = json_get_int(object, key);

    return n > 0 ? (lsn_t)n : LSN_NONE;
}

bool json_get_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool json_text_equals(const json_t *object, const char *key, const char *text)
{
    const char *found = json_get_text(object, key);

    return found && strcmp(found, text) == 0;
}

bool json_members_equal(const json_t *a, const json_t *b, const char *key)
{
    json_t *left = json_object_get(a, key);
    json_t *right = json_object_get(b, key);

    return left == right || json_equal(left, right);
}

json_t *json_find_by_int(const json_t *array, const char *key, int64_t number)
{
    json_t *item;
    size_t i;

    json_array_foreach (array, i, item)
        if (json_get_int(item, key) == number)
            return item;
    return NULL;
}

json_t *json_find_by_text(const json_t *array, const char *key, const char *text)
{
    json_t *item;
    size_t i;

    json_array_foreach (array, i, item)
        if (json_text_equals(item, key, text))
            return item;
    return NULL;
}
