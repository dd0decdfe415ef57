/* A validating JSON tokenizer. Each function receives the position where its token begins, and
 * returns the position after it, or NULL on a syntax error.
 *
 * The text is known to end with a closing bracket. No number, literal or white space can pass that
 * bracket, so only strings and nested brackets must check for the end. */
#include "format/tokenizer.h"

#include "types/text.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

struct json_tokenizer {
    const char *end;
    struct change *change; /* NULL for plain JSON */
    bool escaped;          /* the last string with special bytes has a backslash */
    bool unicode;
    const char *problem;
    const char *problem_at;
};

static const char *scan_nested(struct json_tokenizer *tokenizer, const char *p, struct fields *into,
                               int depth);

__attribute__((cold)) static const char *set_syntax_error(struct json_tokenizer *tokenizer,
                                                          const char *p, const char *problem)
{
    tokenizer->problem = p >= tokenizer->end ? "the line ends too early" : problem;
    tokenizer->problem_at = p;
    return NULL;
}

ALWAYS_INLINE bool is_space(char c)
{
    return c <= ' ' && (c == ' ' || c == '\t' || c == '\r' || c == '\n');
}

ALWAYS_INLINE const char *skip_space(const char *p)
{
    while (!LIKELY(!is_space(*p)))
        p++;
    return p;
}

static const char *skip_rest_of_string(struct json_tokenizer *tokenizer, const char *p)
{
    p = text_skip_string(p, tokenizer->end, &tokenizer->escaped, &tokenizer->unicode);
    if (p < tokenizer->end && *p == '"')
        return p;
    return set_syntax_error(tokenizer, p,
                            p < tokenizer->end && *p == '\\'
                                ? "invalid escape in a string"
                                : "a string holds a control character or is not UTF-8");
}

ALWAYS_INLINE const char *scan_string(struct json_tokenizer *tokenizer, const char *start,
                                      const char *end, struct value *value)
{
    const char *p = text_find_special(start + 1, end);
    bool is_plain = LIKELY(p < end && *p == '"');

    if (!is_plain && !(p = skip_rest_of_string(tokenizer, p)))
        return NULL;
    *value = (struct value){start, (uint32_t)(p + 1 - start), VALUE_STRING,
                            !is_plain && tokenizer->escaped};
    return p + 1;
}

ALWAYS_INLINE bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Returns NULL unless there is at least one digit. */
ALWAYS_INLINE const char *skip_digits(const char *p)
{
    if (!is_digit(*p))
        return NULL;
    while (is_digit(*++p))
        ;
    return p;
}

ALWAYS_INLINE const char *skip_number(const char *p)
{
    if (*p == '-')
        p++;
    p = *p == '0' ? p + 1 : skip_digits(p);
    if (LIKELY(!p || *p == ','))
        return p;
    if (*p == '.' && !(p = skip_digits(p + 1)))
        return NULL;
    if (*p != 'e' && *p != 'E')
        return p;
    return skip_digits(p + 1 + (p[1] == '+' || p[1] == '-'));
}

/* Distinguishes true from false without a branch, which random data would mispredict. */
ALWAYS_INLINE const char *skip_bool(const char *p, const char *end)
{
    size_t is_false = *p == 'f';

    if (end - p <= 4 || memcmp(p + is_false, &"truealse"[4 * is_false], 4) != 0)
        return NULL;
    return p + 4 + is_false;
}

/* Scans any value. `into`, which may be NULL, receives the members of an object or array. */
ALWAYS_INLINE const char *scan_value(struct json_tokenizer *tokenizer, const char *start,
                                     const char *end, struct value *value, struct fields *into,
                                     int depth)
{
    const char *p;

    if (*start == '"')
        return scan_string(tokenizer, start, end, value);
    if (*start <= '9') {
        value->kind = VALUE_NUMBER;
        p = skip_number(start);
    } else if (*start == '{' || *start == '[') {
        value->kind = *start == '{' ? VALUE_OBJECT : VALUE_ARRAY;
        if (!(p = scan_nested(tokenizer, start, into, depth + 1)))
            return NULL;
        if (p == end)
            return set_syntax_error(tokenizer, p, NULL);
    } else if (*start == 'n') {
        value->kind = VALUE_NULL;
        p = end - start > 4 && memcmp(start, "null", 4) == 0 ? start + 4 : NULL;
    } else {
        value->kind = VALUE_BOOL;
        p = skip_bool(start, end);
    }
    if (!LIKELY(p))
        return set_syntax_error(tokenizer, start, "expected a value");
    value->data = start;
    value->len = (uint32_t)(p - start);
    value->escaped = false;
    return p;
}

/* Scans a name and its colon. `expected_length` is the length of this member's name in the previous
 * line, which lets the CPU speculate instead of waiting for the search. */
ALWAYS_INLINE const char *scan_name(struct json_tokenizer *tokenizer, const char *p,
                                    const char *end, uint32_t expected_length, struct value *name)
{
    if (!LIKELY(*p == '"'))
        return set_syntax_error(tokenizer, p, "expected a name");
    if (LIKELY(expected_length - 2 <= TEXT_BLOCK && end - p > TEXT_BLOCK + 1 &&
               p[expected_length - 1] == '"' &&
               block_find_special(p + 1, true) >= expected_length - 2)) {
        *name = (struct value){p, expected_length, VALUE_STRING, false};
        p += expected_length;
    } else if (!(p = scan_string(tokenizer, p, end, name))) {
        return NULL;
    }
    if (!LIKELY(*p == ':') && *(p = skip_space(p)) != ':')
        return set_syntax_error(tokenizer, p, "expected a colon");
    return skip_space(p + 1);
}

ALWAYS_INLINE struct fields *find_section(struct change *change, struct value name)
{
    return NAME_EQUALS(name, "source")       ? &change->source
           : NAME_EQUALS(name, "key")        ? &change->key
           : NAME_EQUALS(name, "before")     ? &change->before
           : NAME_EQUALS(name, "after")      ? &change->after
           : NAME_EQUALS(name, "unchanged")  ? &change->unchanged
           : NAME_EQUALS(name, "moved_to")   ? &change->moved_to
           : NAME_EQUALS(name, "moved_from") ? &change->moved_from
                                             : NULL;
}

/* Makes room for more members. Only in a change, where they name columns, is their number limited.
 */
static bool grow_fields(struct json_tokenizer *tokenizer, const char *p, struct fields *into)
{
    if (tokenizer->change && into->count >= TABLE_MAX_COLUMNS)
        return set_syntax_error(tokenizer, p, "more than 1664 columns");
    into->items = mem_grow(into->items, &into->capacity, into->count + 16, sizeof *into->items);
    memset(into->items + into->count, 0, (into->capacity - into->count) * sizeof *into->items);
    if (tokenizer->change && into->capacity > TABLE_MAX_COLUMNS)
        into->capacity = TABLE_MAX_COLUMNS;
    return true;
}

/* Copies each member separately, because a struct copy would cause a store forwarding stall. */
ALWAYS_INLINE void store_value(struct value *to, struct value value)
{
    to->data = value.data;
    to->len = value.len;
    to->kind = value.kind;
    to->escaped = value.escaped;
}

ALWAYS_INLINE const char *scan_member(struct json_tokenizer *tokenizer, const char *p,
                                      const char *end, struct field *member, bool is_object,
                                      struct change *change, int depth)
{
    struct value name = {0};
    struct value value = {0};

    if (is_object && !(p = scan_name(tokenizer, p, end, member->name.len, &name)))
        return NULL;
    store_value(&member->name, name);

    struct fields *section = change ? find_section(change, name) : NULL;
    /* A filter would rewrite one of two equal members, and let the other pass. */
    if (section && !LIKELY(!section->whole.kind))
        return set_syntax_error(tokenizer, p, "a field stands twice");
    p = scan_value(tokenizer, p, end, &value, section, depth);
    store_value(&member->value, value);
    if (section)
        store_value(&section->whole, value);
    return p;
}

ALWAYS_INLINE const char *scan_members(struct json_tokenizer *tokenizer, const char *p,
                                       struct fields *into, bool is_object, struct change *change,
                                       int depth)
{
    const char *end = tokenizer->end;
    char close = is_object ? '}' : ']';
    struct field discarded = {0};

    p = skip_space(p + 1);
    if (*p == close)
        return p + 1;
    for (;;) {
        if (into && !LIKELY(into->count < into->capacity) && !grow_fields(tokenizer, p, into))
            return NULL;
        p = scan_member(tokenizer, p, end, into ? &into->items[into->count++] : &discarded,
                        is_object, change, depth);
        if (!LIKELY(p))
            return NULL;
        if (*p != ',' && *(p = skip_space(p)) != ',')
            return *p == close
                       ? p + 1
                       : set_syntax_error(tokenizer, p, "expected a comma or a closing bracket");
        p = skip_space(p + 1);
    }
}

/* Scans an object or array. Rows get their own inlined copy of the loop. */
static const char *scan_nested(struct json_tokenizer *tokenizer, const char *p, struct fields *into,
                               int depth)
{
    if (depth > SCAN_MAX_DEPTH)
        return set_syntax_error(tokenizer, p, "nested more than 1000 deep");
    if (into && *p == '{')
        return scan_members(tokenizer, p, into, true, NULL, depth);
    return scan_members(tokenizer, p, into, *p == '{', NULL, depth);
}

struct span tokenizer_trim(struct span text)
{
    while (text.len && is_space(text.data[text.len - 1]))
        text.len--;
    while (text.len && is_space(text.data[0]))
        text = (struct span){text.data + 1, text.len - 1};
    return text;
}

static bool scan_document(struct json_tokenizer *tokenizer, struct fields *fields, struct span text,
                          struct error *err)
{
    struct span json = tokenizer_trim(text);
    bool is_object = json.len && json.data[0] == '{';
    const char *p;

    if (text.len > UINT32_MAX)
        return error_set(err, STATUS_PERMANENT, "longer than 4 GB");
    if (!is_object && (tokenizer->change || !json.len || json.data[0] != '['))
        return error_set(err, STATUS_PERMANENT, "not a JSON object");
    tokenizer->end = json.data + json.len;
    if (tokenizer->end[-1] != (is_object ? '}' : ']'))
        p = set_syntax_error(tokenizer, tokenizer->end - 1,
                             "the line does not end with a closing bracket");
    else if (tokenizer->change)
        p = scan_members(tokenizer, json.data, fields, true, tokenizer->change, 1);
    else
        p = scan_nested(tokenizer, json.data, fields, 1);
    if (p && p < tokenizer->end)
        p = set_syntax_error(tokenizer, p, "more text after the closing bracket");
    if (!p)
        return error_set(err, STATUS_PERMANENT, "invalid JSON at byte %td: %s",
                         tokenizer->problem_at - text.data + 1, tokenizer->problem);
    if (fields)
        store_value(&fields->whole, (struct value){json.data, (uint32_t)json.len,
                                                   is_object ? VALUE_OBJECT : VALUE_ARRAY, false});
    return true;
}

bool tokenizer_scan_line(struct change *change, struct span line, struct error *err)
{
    struct json_tokenizer tokenizer = {.change = change};
    bool ok = scan_document(&tokenizer, &change->members, line, err);

    change->has_unicode_escape = tokenizer.unicode;
    return ok;
}

bool fields_scan(struct fields *fields, struct span text, struct error *err)
{
    fields->count = 0;
    return scan_document(&(struct json_tokenizer){0}, fields, text, err);
}

bool fields_are_valid(struct span text)
{
    struct error err = {0};
    bool ok = scan_document(&(struct json_tokenizer){0}, NULL, text, &err);

    error_clear(&err);
    return ok;
}
