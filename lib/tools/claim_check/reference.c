#include "tools/claim_check/reference.h"

#include <openssl/sha.h>

#include "base/units.h"
#include "format/scanner.h"
#include "types/text.h"

static const char *const ENCODING_NAMES[] = {"text", "base64", "json"};

void claim_reference_write(const struct claim_reference *reference, struct buf *out)
{
    buf_add_text(out, "{\"url\":");
    text_quote(out, span_from_text(reference->url));
    buf_printf(out, ",\"size\":%" PRIu64 ",\"sha256\":\"%s\",\"encoding\":\"%s\"%s}",
               reference->size, reference->sha256, ENCODING_NAMES[reference->encoding],
               reference->has_replaced_null ? ",\"was_null\":true" : "");
}

static bool parse_encoding(struct value name, enum object_encoding *encoding)
{
    for (size_t i = 0; i < COUNT_OF(ENCODING_NAMES); i++) {
        if (value_spells(name, span_from_text(ENCODING_NAMES[i]))) {
            *encoding = (enum object_encoding)i;
            return true;
        }
    }
    return !value_is_set(name);
}

/* Fills `reference`, and returns NULL; or returns the name of the first invalid member. */
static const char *parse_members(struct claim_reference *reference, const struct fields *members,
                                 struct buf *scratch)
{
    struct value url = fields_get(members, "url");
    struct value size = fields_get(members, "size");
    struct value sha256 = fields_get(members, "sha256");

    if (url.kind != VALUE_STRING)
        return "url";

    struct span url_text = value_text(url, scratch);
    reference->url = mem_copy_span(url_text.data, url_text.len);
    if (size.kind != VALUE_NUMBER || !parse_u64(value_json(size), &reference->size))
        return "size";
    if (sha256.kind != VALUE_STRING || sha256.len != SHA256_HEX_LENGTH + strlen("\"\""))
        return "sha256";
    memcpy(reference->sha256, sha256.data + 1, SHA256_HEX_LENGTH);
    reference->has_replaced_null =
        span_equals_text(value_json(fields_get(members, "was_null")), "true");
    return parse_encoding(fields_get(members, "encoding"), &reference->encoding) ? NULL
                                                                                 : "encoding";
}

bool claim_reference_parse(struct claim_reference *reference, struct value value, struct error *err)
{
    struct fields members = {0};
    struct buf text = {0};
    struct buf scratch = {0};
    struct span json = value_text(value, &text);

    *reference = (struct claim_reference){0};

    bool is_object =
        json.len && fields_scan(&members, json, err) && members.whole.kind == VALUE_OBJECT;
    const char *invalid_name = is_object ? parse_members(reference, &members, &scratch) : "url";

    fields_release(&members);
    buf_release(&text);
    buf_release(&scratch);
    return !invalid_name ||
           error_set(err, STATUS_PERMANENT, "a reference must be a JSON object with a valid \"%s\"",
                     invalid_name);
}

void claim_reference_set_digest(struct claim_reference *reference, struct span bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct buf hex = {0};

    SHA256((const unsigned char *)(bytes.len ? bytes.data : ""), bytes.len, digest);
    text_add_hex(&hex, (struct span){(const char *)digest, sizeof digest});
    memcpy(reference->sha256, buf_get_text(&hex), sizeof reference->sha256);
    reference->size = bytes.len;
    buf_release(&hex);
}

enum object_encoding claim_object_from_value(struct value value, enum object_encoding preferred,
                                             struct buf *bytes)
{
    struct span inside = {value.data + 1, value.len - strlen("\"\"")};
    struct buf restored = {0};
    struct error ignored = {0};

    bytes->len = 0;

    bool is_reversible =
        value.kind == VALUE_STRING &&
        (preferred == ENCODING_BASE64 ? text_decode_base64 : text_unescape)(bytes, inside) &&
        claim_object_to_value((struct span){buf_get_text(bytes), bytes->len}, preferred, &restored,
                              &ignored) &&
        span_equal(buf_get_span(&restored), value_json(value));

    error_clear(&ignored);
    buf_release(&restored);
    if (is_reversible)
        return preferred;
    bytes->len = 0;
    buf_add_span(bytes, value_json(value));
    return ENCODING_JSON;
}

/* Returns true if `bytes` is one JSON value, which therefore cannot alter the rest of a line. */
static bool is_one_json_value(struct span bytes)
{
    struct fields elements = {0};
    struct buf array = {0};
    struct error ignored = {0};

    buf_add_char(&array, '[');
    buf_add_span(&array, bytes);
    buf_add_char(&array, ']');

    bool is_valid = fields_scan(&elements, buf_get_span(&array), &ignored) && elements.count == 1;

    error_clear(&ignored);
    fields_release(&elements);
    buf_release(&array);
    return is_valid;
}

bool claim_object_to_value(struct span bytes, enum object_encoding encoding, struct buf *out,
                           struct error *err)
{
    if (encoding == ENCODING_BASE64) {
        buf_add_char(out, '"');
        text_add_base64(out, bytes);
        buf_add_char(out, '"');
        return true;
    }
    if (encoding == ENCODING_TEXT) {
        if (!text_is_utf8(bytes))
            return error_set(err, STATUS_PERMANENT,
                             "the object is not UTF-8, so it needs the encoding \"base64\"");
        text_quote(out, bytes);
        return true;
    }
    if (!is_one_json_value(bytes))
        return error_set(err, STATUS_PERMANENT, "the object is not one JSON value");

    /* In valid JSON a newline is only white space. */
    char *copy = memcpy(buf_reserve(out, bytes.len), bytes.data, bytes.len);
    for (size_t i = 0; i < bytes.len; i++)
        copy[i] = copy[i] == '\n' ? ' ' : copy[i];
    out->len += bytes.len;
    return true;
}
