/* Arrays, between the server's literals, its binary form, and JSON arrays. */
#include "types/codec_internal.h"

#include <strings.h>

enum { MAX_DIMENSIONS = 6, ARRAY_HEADER = 12, DIMENSION_HEADER = 8 };

static char get_delimiter(const struct codec *element)
{
    return element->oid == OID_BOX ? ';' : ',';
}

/* Nested JSON could not be told from another dimension. */
static struct value_style get_element_style(const struct value_style *style)
{
    struct value_style plain = *style;

    plain.json = JSON_AS_STRING;
    return plain;
}

/* Puts a backslash before each quote and backslash from `start` on. */
static void escape_suffix(struct buf *out, size_t start)
{
    size_t extra = 0;

    for (size_t i = start; i < out->len; i++)
        extra += out->data[i] == '"' || out->data[i] == '\\';
    char *from = buf_reserve(out, extra);
    out->len += extra;
    for (char *to = from + extra; to > from;) {
        *--to = *--from;
        if (*from == '"' || *from == '\\')
            *--to = '\\';
    }
}

/* The closing quote of a JSON string or a literal's element, whose inside starts at p; or `end`. */
static const char *find_closing_quote(const char *p, const char *end, bool *escaped)
{
    *escaped = false;
    while ((p = text_find_special(p, end)) < end && *p != '"') {
        *escaped |= *p == '\\';
        p += *p == '\\' && end - p > 1 ? 2 : 1;
    }
    return p;
}

/* Only types that become strings can have a backslash. */
static void escaped_element_to_json(const char *p, const char *end, struct buf *out)
{
    const char *piece = p;

    buf_add_char(out, '"');
    for (; p < end; p++) {
        if (*p == '\\') {
            text_escape(out, (struct span){piece, (size_t)(p - piece)});
            piece = ++p;
        }
    }
    text_escape(out, (struct span){piece, (size_t)(end - piece)});
    buf_add_char(out, '"');
}

/* Returns the end of the element, or NULL if it has none. */
static const char *literal_element_to_json(const struct codec *element, const char *p,
                                           const char *end, const struct value_style *style,
                                           struct buf *out)
{
    const char *first = p;
    bool escaped;

    if (*first == '"') {
        p = find_closing_quote(++first, end, &escaped);
        if (p == end)
            return NULL;
        if (escaped)
            escaped_element_to_json(first, p, out);
        else
            codec_text_to_json(element, (struct span){first, (size_t)(p - first)}, style, out);
        return p + 1;
    }
    for (char delimiter = get_delimiter(element); p < end && *p != delimiter && *p != '}';)
        p++;

    struct span text = {first, (size_t)(p - first)};
    if (span_equals_text(text, "NULL"))
        buf_add_text(out, "null");
    else
        codec_text_to_json(element, text, style, out);
    return p;
}

static bool literal_to_json(const struct codec *element, const char *p, const char *end,
                            const struct value_style *style, struct buf *out)
{
    for (int depth = 0;; buf_add_char(out, ',')) {
        for (; p < end && *p == '{'; p++, depth++)
            buf_add_char(out, '[');
        if (p == end || depth == 0 || depth > MAX_DIMENSIONS)
            return false;
        bool empty = *p == '}' && p[-1] == '{';
        if (!empty && !(p = literal_element_to_json(element, p, end, style, out)))
            return false;
        for (; p < end && *p == '}' && depth > 0; p++, depth--)
            buf_add_char(out, ']');
        if (depth == 0 || p == end)
            return depth == 0 && p == end;
        if (*p++ != get_delimiter(element))
            return false;
    }
}

void array_text_to_json(const struct codec *element, struct span text,
                        const struct value_style *style, struct buf *out)
{
    struct value_style plain = get_element_style(style);
    size_t start = out->len;

    /* Custom bounds put "[0:2]=" first, and JSON has no place for them. */
    if (text.len == 0 || !literal_to_json(element, text.data, text.data + text.len, &plain, out)) {
        out->len = start;
        text_quote(out, text);
    }
}

/* A binary array that is being read. */
struct walk {
    const struct codec *element;
    struct value_style style;
    bool as_literal;
    const char *header; /* each dimension's length and lower bound */
    size_t dimensions;
    struct span rest;
};

static bool literal_needs_quotes(struct span text)
{
    static const char special[] = "\"\\{}, \t\n\r\v\f";

    for (size_t i = 0; i < text.len; i++) {
        if (memchr(special, text.data[i], sizeof special - 1))
            return true;
    }
    return text.len == 0 || (text.len == 4 && strncasecmp(text.data, "NULL", 4) == 0);
}

static bool print_literal_element(const struct walk *w, struct span bytes, struct buf *out)
{
    size_t start = out->len;

    buf_add_char(out, '"');
    if (!w->element->print(bytes, &w->style, out))
        return false;
    if (literal_needs_quotes(buf_get_suffix(out, start + 1))) {
        escape_suffix(out, start + 1);
        buf_add_char(out, '"');
    } else {
        memmove(out->data + start, out->data + start + 1, --out->len - start);
    }
    return true;
}

static bool convert_binary_element(struct walk *w, struct buf *out)
{
    if (w->rest.len < 4)
        return false;
    uint32_t len = load_be32(w->rest.data);
    bool null = len == UINT32_MAX;
    struct span bytes = {w->rest.data + 4, null ? 0 : len};
    if (bytes.len > w->rest.len - 4)
        return false;
    w->rest = (struct span){bytes.data + bytes.len, w->rest.len - 4 - bytes.len};

    if (null) {
        buf_add_text(out, w->as_literal ? "NULL" : "null");
        return true;
    }
    return w->as_literal ? print_literal_element(w, bytes, out)
                         : codec_binary_to_json(w->element, bytes, &w->style, out);
}

static bool convert_binary_dimension(struct walk *w, size_t level, struct buf *out)
{
    uint32_t count = w->dimensions ? load_be32(w->header + DIMENSION_HEADER * level) : 0;

    /* An empty array has no dimensions; an empty one among others would loop without input. */
    if (w->dimensions && count == 0)
        return false;
    buf_add_char(out, w->as_literal ? '{' : '[');
    for (uint32_t i = 0; i < count; i++) {
        if (i)
            buf_add_char(out, ',');
        if (!(level + 1 < w->dimensions ? convert_binary_dimension(w, level + 1, out)
                                        : convert_binary_element(w, out)))
            return false;
    }
    buf_add_char(out, w->as_literal ? '}' : ']');
    return true;
}

static int64_t get_lower_bound(const struct walk *w, size_t level)
{
    return (int32_t)load_be32(w->header + DIMENSION_HEADER * level + 4);
}

/* Prints the literal, quotes it behind itself, and moves the string into its place. */
static bool convert_binary_to_literal_string(struct walk *w, bool with_bounds, struct buf *out)
{
    size_t start = out->len;

    for (size_t level = 0; with_bounds && level < w->dimensions; level++) {
        int64_t lower = get_lower_bound(w, level);

        buf_add_char(out, '[');
        buf_add_i64(out, lower);
        buf_add_char(out, ':');
        buf_add_i64(out, lower + load_be32(w->header + DIMENSION_HEADER * level) - 1);
        buf_add_text(out, level + 1 < w->dimensions ? "]" : "]=");
    }
    w->as_literal = true;
    if (!convert_binary_dimension(w, 0, out))
        return false;

    size_t len = out->len - start;
    buf_reserve(out, text_get_quoted_size_bound(len));
    text_quote(out, buf_get_suffix(out, start));
    out->len -= len;
    memmove(out->data + start, out->data + start + len, out->len - start);
    return true;
}

bool array_binary_to_json(const struct codec *c, struct span bytes, const struct value_style *style,
                          struct buf *out)
{
    if (bytes.len < ARRAY_HEADER)
        return false;
    size_t dimensions = load_be32(bytes.data);
    size_t header = ARRAY_HEADER + DIMENSION_HEADER * dimensions;
    if (dimensions > MAX_DIMENSIONS || bytes.len < header)
        return false;

    struct walk w = {.element = c->element,
                     .style = get_element_style(style),
                     .header = bytes.data + ARRAY_HEADER,
                     .dimensions = dimensions,
                     .rest = {bytes.data + header, bytes.len - header}};
    bool custom_bounds = false;
    for (size_t level = 0; level < dimensions; level++)
        custom_bounds |= get_lower_bound(&w, level) != 1;
    bool ok = custom_bounds || c->form == FORM_ARRAY_TEXT
                  ? convert_binary_to_literal_string(&w, custom_bounds, out)
                  : convert_binary_dimension(&w, 0, out);
    return ok && w.rest.len == 0;
}

static bool is_separator(char c)
{
    return c == ',' || c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

/* The string, number or word at p, in an array that the scanner has checked. */
static struct value read_scalar(const char *p, const char *end)
{
    struct value v = {.data = p};

    if (*p == '"') {
        v.kind = VALUE_STRING;
        p = find_closing_quote(p + 1, end, &v.escaped) + 1;
    } else {
        v.kind = *p == 'n' ? VALUE_NULL : *p == 't' || *p == 'f' ? VALUE_BOOL : VALUE_NUMBER;
        while (*p != ']' && !is_separator(*p))
            p++;
    }
    v.len = (uint32_t)(p - v.data);
    return v;
}

void array_json_to_text(const struct codec *element, struct value v, struct buf *out)
{
    size_t start = out->len;

    for (const char *p = v.data, *end = p + v.len; p < end;) {
        if (*p == '{') {
            /* No element is an object. As it stands, the server refuses the value. */
            out->len = start;
            buf_add_span(out, value_json(v));
            return;
        }
        if (*p == '[' || *p == ']' || is_separator(*p)) {
            if (*p == ',')
                buf_add_char(out, get_delimiter(element));
            else if (!is_separator(*p))
                buf_add_char(out, *p == '[' ? '{' : '}');
            p++;
            continue;
        }

        struct value item = read_scalar(p, end);
        p += item.len;
        if (item.kind == VALUE_NULL) {
            buf_add_text(out, "NULL");
        } else if (item.kind != VALUE_STRING) {
            codec_json_to_text(element, item, false, out);
        } else {
            buf_add_char(out, '"');
            size_t inside = out->len;
            codec_json_to_text(element, item, false, out);
            if (item.escaped)
                escape_suffix(out, inside);
            buf_add_char(out, '"');
        }
    }
}

/* One dimension only: the server checks the shape of the others as it reads their text. */
bool array_json_to_binary(const struct codec *element, struct value v, struct buf *out)
{
    size_t start = out->len;
    uint32_t count = 0;
    bool has_null = false;

    buf_reserve(out, ARRAY_HEADER + DIMENSION_HEADER);
    out->len += ARRAY_HEADER + DIMENSION_HEADER;
    for (const char *p = v.data + 1, *end = v.data + v.len; *p != ']';) {
        if (*p == '[' || *p == '{')
            return false;
        if (is_separator(*p)) {
            p++;
            continue;
        }

        struct value item = read_scalar(p, end);
        size_t length_at = out->len;
        buf_add_be32(out, UINT32_MAX);
        if (item.kind == VALUE_NULL)
            has_null = true;
        else if (codec_json_to_binary(element, item, false, out))
            store_be32(out->data + length_at, (uint32_t)(out->len - length_at - 4));
        else
            return false;
        p += item.len;
        count++;
    }

    const uint32_t header[] = {count > 0, has_null, element->oid, count, 1};
    for (size_t i = 0; i < COUNT_OF(header); i++)
        store_be32(out->data + start + 4 * i, header[i]);
    if (count == 0)
        out->len -= DIMENSION_HEADER;
    return true;
}
