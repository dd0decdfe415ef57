#include "types/codec_internal.h"

/* The codecs of the built-in types: name, JSON form, and conversions from and to binary. */
/* clang-format off */
#define BUILT_IN_CODECS(BINARY, TEXT_ONLY) \
    BINARY(BOOL,        FORM_BOOL,      print_bool,        parse_bool) \
    BINARY(BYTEA,       FORM_BYTEA,     print_bytea,       parse_bytea) \
    BINARY(NAME,        FORM_TEXT,      print_text,        parse_text) \
    BINARY(INT8,        FORM_BIGINT,    print_int8,        parse_int8) \
    BINARY(INT2,        FORM_INTEGER,   print_int2,        parse_int2) \
    BINARY(INT4,        FORM_INTEGER,   print_int4,        parse_int4) \
    BINARY(TEXT,        FORM_TEXT,      print_text,        parse_text) \
    BINARY(OID,         FORM_INTEGER,   print_oid,         parse_oid) \
    BINARY(JSON,        FORM_JSON,      print_text,        parse_text) \
    BINARY(CIDR,        FORM_PLAIN,     print_cidr,        parse_cidr) \
    BINARY(FLOAT4,      FORM_FLOAT,     print_float4,      parse_float4) \
    BINARY(FLOAT8,      FORM_FLOAT,     print_float8,      parse_float8) \
    BINARY(INET,        FORM_PLAIN,     print_inet,        parse_inet) \
    BINARY(BPCHAR,      FORM_TEXT,      print_text,        parse_text) \
    BINARY(VARCHAR,     FORM_TEXT,      print_text,        parse_text) \
    BINARY(DATE,        FORM_PLAIN,     print_date,        parse_date) \
    BINARY(TIME,        FORM_PLAIN,     print_time,        parse_time) \
    BINARY(TIMESTAMP,   FORM_TIMESTAMP, print_timestamp,   parse_timestamp) \
    BINARY(TIMESTAMPTZ, FORM_TIMESTAMP, print_timestamptz, parse_timestamptz) \
    BINARY(INTERVAL,    FORM_PLAIN,     print_interval,    parse_interval) \
    BINARY(TIMETZ,      FORM_PLAIN,     print_timetz,      NULL) \
    BINARY(NUMERIC,     FORM_PLAIN,     print_numeric,     parse_numeric) \
    BINARY(UUID,        FORM_PLAIN,     print_uuid,        parse_uuid) \
    BINARY(JSONB,       FORM_JSON,      print_jsonb,       parse_text) \
    TEXT_ONLY(CHAR) TEXT_ONLY(INT2VECTOR) TEXT_ONLY(REGPROC) TEXT_ONLY(TID) TEXT_ONLY(XID) \
    TEXT_ONLY(CID) TEXT_ONLY(OIDVECTOR) TEXT_ONLY(XML) TEXT_ONLY(POINT) TEXT_ONLY(LSEG) \
    TEXT_ONLY(PATH) TEXT_ONLY(BOX) TEXT_ONLY(POLYGON) TEXT_ONLY(LINE) TEXT_ONLY(CIRCLE) \
    TEXT_ONLY(MACADDR8) TEXT_ONLY(MONEY) TEXT_ONLY(MACADDR) TEXT_ONLY(ACLITEM) TEXT_ONLY(BIT) \
    TEXT_ONLY(VARBIT) TEXT_ONLY(REFCURSOR) TEXT_ONLY(REGPROCEDURE) TEXT_ONLY(REGOPER) \
    TEXT_ONLY(REGOPERATOR) TEXT_ONLY(REGCLASS) TEXT_ONLY(REGTYPE) TEXT_ONLY(TXID_SNAPSHOT) \
    TEXT_ONLY(PG_LSN) TEXT_ONLY(TSVECTOR) TEXT_ONLY(TSQUERY) TEXT_ONLY(GTSVECTOR) \
    TEXT_ONLY(REGCONFIG) TEXT_ONLY(REGDICTIONARY) TEXT_ONLY(INT4RANGE) TEXT_ONLY(NUMRANGE) \
    TEXT_ONLY(TSRANGE) TEXT_ONLY(TSTZRANGE) TEXT_ONLY(DATERANGE) TEXT_ONLY(INT8RANGE) \
    TEXT_ONLY(JSONPATH) TEXT_ONLY(REGNAMESPACE) TEXT_ONLY(REGROLE) TEXT_ONLY(REGCOLLATION) \
    TEXT_ONLY(INT4MULTIRANGE) TEXT_ONLY(NUMMULTIRANGE) TEXT_ONLY(TSMULTIRANGE) \
    TEXT_ONLY(TSTZMULTIRANGE) TEXT_ONLY(DATEMULTIRANGE) TEXT_ONLY(INT8MULTIRANGE) \
    TEXT_ONLY(PG_SNAPSHOT) TEXT_ONLY(XID8)

/* Defines the codec of a type, followed by that of its array type. */
#define DEFINE_BINARY(name, json_form, printer, parser)                                   \
    static const struct codec name##_CODECS[2] = {                                        \
        {.form = (json_form), .print = (printer), .parse = (parser), .oid = OID_##name},  \
        {.form = FORM_ARRAY, .oid = OID_##name##_ARRAY, .element = name##_CODECS}};
#define DEFINE_TEXT(name) DEFINE_BINARY(name, FORM_TEXT, NULL, NULL)
#define LIST_TEXT(name) name##_CODECS, name##_CODECS + 1,
#define LIST_BINARY(name, ...) LIST_TEXT(name)

BUILT_IN_CODECS(DEFINE_BINARY, DEFINE_TEXT)
static const struct codec *const built_in[] = {BUILT_IN_CODECS(LIST_BINARY, LIST_TEXT)};
/* clang-format on */

static const struct codec other_codec = {.form = FORM_TEXT};
static const struct codec enum_codec = {FORM_TEXT, .print = print_text, .parse = parse_text};
static const struct codec enum_array_codec = {FORM_ARRAY_TEXT, .element = &enum_codec};

const struct codec *codec_get_by_oid(uint32_t type_oid)
{
    for (size_t i = 0; i < COUNT_OF(built_in); i++) {
        if (built_in[i]->oid == type_oid)
            return built_in[i];
    }
    return &other_codec;
}

const struct codec *codec_get_for_enum(bool array)
{
    return array ? &enum_array_codec : &enum_codec;
}

enum codec_kind codec_get_kind(const struct codec *c)
{
    switch (c->form) {
    case FORM_BOOL:
        return CODEC_BOOL;
    case FORM_INTEGER:
    case FORM_BIGINT:
        return CODEC_INTEGER;
    case FORM_FLOAT:
        return CODEC_FLOAT;
    case FORM_JSON:
        return CODEC_JSON;
    case FORM_ARRAY:
        return CODEC_ARRAY;
    default:
        return CODEC_TEXT;
    }
}

const struct codec *codec_get_element(const struct codec *c)
{
    return c->form == FORM_ARRAY ? c->element : NULL;
}

bool codec_reads_binary(const struct codec *c)
{
    return (c->element ? c->element : c)->print != NULL;
}

bool codec_writes_binary(const struct codec *c)
{
    /* An array's binary form names its element type, and an enum's oid differs on the target. */
    return (c->form == FORM_ARRAY ? c->element : c)->parse != NULL;
}

bool codec_parses_cheaply(const struct codec *c)
{
    return c->form == FORM_TEXT || c->form == FORM_BOOL || codec_get_kind(c) == CODEC_INTEGER;
}

/* Returns true if a double, and so jq and JavaScript, can hold this integer and its neighbours. */
static bool is_safe_integer(struct span text)
{
    static const char limit[] = "9007199254740992";
    size_t sign = text.data[0] == '-';
    size_t digits = text.len - sign;

    return digits < strlen(limit) ||
           (digits == strlen(limit) && memcmp(text.data + sign, limit, digits) <= 0);
}

/* Returns true if `text`, a value of a numeric type, is written as a JSON number and not as a
 * string. */
static inline bool is_written_as_number(enum json_form form, struct span text,
                                        const struct value_style *style)
{
    if (form == FORM_FLOAT)
        return is_digit(text.data[text.len - 1]);
    if (form == FORM_INTEGER || style->bigint == BIGINT_NUMBER)
        return true;
    return style->bigint != BIGINT_STRING && is_safe_integer(text);
}

/* Rewrites the quoted timestamp at the end of `out` as RFC 3339, if that can express it. */
static void rewrite_timestamp_as_rfc3339(struct buf *out, size_t start)
{
    char *text = out->data + start + 1;
    size_t len = out->len - start - 2;

    if (len < strlen("0001-01-01 00:00:00") || text[4] != '-' || text[10] != ' ' ||
        !is_digit(text[len - 1]))
        return;
    text[10] = 'T';
    if (memcmp(text + len - 3, "+00", 3) == 0)
        buf_set_end(out, put_text(text + len - 3, "Z\""));
}

/* Appends true or false without a branch, which random data would mispredict. */
static inline void add_bool(struct buf *out, bool truth)
{
    static const char words[2][8] = {"false", "true"};

    memcpy(buf_reserve(out, sizeof *words), words[truth], sizeof *words);
    out->len += strlen("false") - truth;
}

/* JSON allows line ends only between its tokens, where a space means the same. */
static void add_embedded_json(struct span json, struct buf *out)
{
    size_t start = out->len;

    buf_add_span(out, json);
    char *end = out->data + out->len;
    for (const char *line_end = "\n\r"; *line_end; line_end++) {
        for (char *p = out->data + start; (p = memchr(p, *line_end, (size_t)(end - p)));)
            *p++ = ' ';
    }
}

void codec_text_to_json(const struct codec *c, struct span text, const struct value_style *style,
                        struct buf *out)
{
    size_t start = out->len;

    switch (c->form) {
    case FORM_BOOL:
        add_bool(out, span_equals_text(text, "t"));
        return;
    case FORM_INTEGER:
    case FORM_BIGINT:
    case FORM_FLOAT:
        if (!text_is_number(text) || !is_written_as_number(c->form, text, style))
            break;
        buf_add_span(out, text);
        return;
    case FORM_TIMESTAMP:
        text_quote(out, text);
        rewrite_timestamp_as_rfc3339(out, start);
        return;
    case FORM_JSON:
        if (style->json != JSON_NESTED)
            break;
        add_embedded_json(text, out);
        return;
    case FORM_ARRAY:
        array_text_to_json(c->element, text, style, out);
        return;
    default:
        break;
    }
    text_quote(out, text);
}

static inline bool binary_number_to_json(const struct codec *c, struct span bytes,
                                         const struct value_style *style, struct buf *out)
{
    size_t start = out->len;

    if (!c->print(bytes, style, out))
        return false;
    if (!is_written_as_number(c->form, buf_get_suffix(out, start), style)) {
        buf_add_text(out, "\"\"");
        memmove(out->data + start + 1, out->data + start, out->len - start - 2);
        out->data[start] = '"';
    }
    return true;
}

static inline bool binary_string_to_json(const struct codec *c, struct span bytes,
                                         const struct value_style *style, struct buf *out)
{
    size_t start = out->len;

    buf_add_char(out, '"');
    if (c->form == FORM_BYTEA)
        buf_add_char(out, '\\');
    if (!c->print || !c->print(bytes, style, out))
        return false;
    buf_add_char(out, '"');
    if (c->form == FORM_TIMESTAMP)
        rewrite_timestamp_as_rfc3339(out, start);
    return true;
}

static inline bool binary_to_json(const struct codec *c, struct span bytes,
                                  const struct value_style *style, struct buf *out)
{
    switch (c->form) {
    case FORM_TEXT:
        text_quote(out, bytes);
        return c->print != NULL;
    case FORM_JSON:
        if (c->oid == OID_JSONB && !jsonb_unwrap(&bytes))
            return false;
        codec_text_to_json(c, bytes, style, out);
        return true;
    case FORM_BOOL:
        add_bool(out, bytes.len == 1 && bytes.data[0]);
        return bytes.len == 1;
    case FORM_INTEGER:
    case FORM_BIGINT:
    case FORM_FLOAT:
        return binary_number_to_json(c, bytes, style, out);
    case FORM_ARRAY:
    case FORM_ARRAY_TEXT:
        return c->element->print && array_binary_to_json(c, bytes, style, out);
    default:
        return binary_string_to_json(c, bytes, style, out);
    }
}

bool codec_binary_to_json(const struct codec *c, struct span bytes, const struct value_style *style,
                          struct buf *out)
{
    size_t start = out->len;

    if (binary_to_json(c, bytes, style, out))
        return true;
    out->len = start;
    return false;
}

static inline struct span strip_quotes(struct value v)
{
    return (struct span){v.data + 1, v.len - 2};
}

void codec_json_to_text(const struct codec *c, struct value v, bool embedded, struct buf *out)
{
    if (v.kind == VALUE_STRING && !embedded) {
        if (!v.escaped)
            buf_add_span(out, strip_quotes(v));
        else if (!text_unescape(out, strip_quotes(v)))
            buf_add_char(out, '\xFF'); /* no text can hold the value, and no server takes this */
    } else if (v.kind == VALUE_ARRAY && c->element && !embedded) {
        array_json_to_text(c->element, v, out);
    } else if (v.kind == VALUE_BOOL && c->form == FORM_BOOL) {
        buf_add_char(out, v.data[0]);
    } else {
        buf_add_span(out, value_json(v));
    }
}

static inline bool json_to_binary(const struct codec *c, struct value v, bool embedded,
                                  struct buf *out)
{
    if (c->form == FORM_ARRAY)
        return v.kind == VALUE_ARRAY && c->element->parse &&
               array_json_to_binary(c->element, v, out);
    if (!c->parse)
        return false;
    if (c->oid == OID_JSONB)
        buf_add_char(out, JSONB_VERSION);
    if (embedded || v.kind != VALUE_STRING)
        return c->parse(value_json(v), out);

    struct span text = strip_quotes(v);
    if (!v.escaped)
        return c->parse(text, out);
    if (c->parse == parse_text)
        return text_unescape(out, text);
    /* Dropping the first of bytea's two backslashes unescapes it. Any other fails as a digit. */
    return c->form == FORM_BYTEA && text.data[0] == '\\' &&
           c->parse((struct span){text.data + 1, text.len - 1}, out);
}

bool codec_json_to_binary(const struct codec *c, struct value v, bool embedded, struct buf *out)
{
    size_t start = out->len;

    if (json_to_binary(c, v, embedded, out))
        return true;
    out->len = start;
    return false;
}
