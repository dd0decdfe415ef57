/* Converts, compares and hashes the values of partition key columns. */
#include "model/partition_value.h"

#include "base/units.h"
#include "types/type_oid.h"

enum partition_type partition_type_from_column(const struct column *column)
{
    switch (column->base_oid) {
    case OID_INT2:
    case OID_INT4:
    case OID_INT8:
        return PARTITION_TYPE_INTEGER;
    case OID_BOOL:
        return PARTITION_TYPE_BOOL;
    case OID_DATE:
    case OID_TIMESTAMP:
    case OID_TIMESTAMPTZ:
        return PARTITION_TYPE_TIME;
    case OID_NUMERIC:
        return PARTITION_TYPE_NUMERIC;
    case OID_UUID:
        return PARTITION_TYPE_UUID;
    case OID_TEXT:
    case OID_VARCHAR:
    case OID_BPCHAR:
        return PARTITION_TYPE_TEXT;
    default:
        return column->enum_type && !column->is_array ? PARTITION_TYPE_ENUM
                                                      : PARTITION_TYPE_UNSUPPORTED;
    }
}

/* Stores the signed magnitude in `number`, and in `bytes` the significant digits in sort order. */
static bool convert_numeric(struct partition_value *value, struct span text, struct arena *arena)
{
    enum { MAGNITUDE_BIAS = 1 << 20 };
    bool is_negative = text.len && text.data[0] == '-';
    struct span rest = is_negative ? (struct span){text.data + 1, text.len - 1} : text;
    char *digits = arena_alloc(arena, rest.len + 1);
    int64_t magnitude = MAGNITUDE_BIAS;
    bool is_fraction = false;
    size_t count = 0;

    if (span_equals_text(rest, "NaN") || span_equals_text(rest, "Infinity")) {
        value->number = is_negative ? INT64_MIN : INT64_MAX - (rest.data[0] == 'I');
        return true;
    }
    for (size_t i = 0; i < rest.len; i++) {
        char c = rest.data[i];

        if (c == '.' && !is_fraction) {
            is_fraction = true;
        } else if (c < '0' || c > '9') {
            return false;
        } else if (count || c != '0') {
            digits[count++] = c;
            magnitude += !is_fraction;
        } else {
            magnitude -= is_fraction;
        }
    }
    while (count && digits[count - 1] == '0')
        count--;
    if (!count)
        return rest.len > 0;
    for (size_t i = 0; is_negative && i < count; i++)
        digits[i] = (char)('0' + '9' - digits[i]);
    if (is_negative)
        digits[count++] = '9' + 1;
    value->number = is_negative ? -magnitude : magnitude;
    value->bytes = (struct span){digits, count};
    return true;
}

static int64_t read_big_endian(struct span bytes)
{
    uint64_t number = bytes.len && bytes.data[0] & 0x80 ? UINT64_MAX : 0;

    for (size_t i = 0; i < bytes.len; i++)
        number = number << 8 | (unsigned char)bytes.data[i];
    return (int64_t)number;
}

/* Converts a date, timestamp or uuid by way of its binary format. */
static bool convert_binary(struct partition_value *value, const struct column *column,
                           struct value json, struct arena *arena)
{
    struct buf binary = {0};
    bool ok = codec_json_to_binary(column->codec, json, false, &binary);

    if (ok && column->base_oid == OID_UUID)
        value->bytes = arena_copy(arena, buf_get_span(&binary));
    else if (ok)
        value->number = read_big_endian(buf_get_span(&binary));
    buf_release(&binary);
    return ok;
}

/*
 * Converts an infinity, or a time outside the years 1 to 9999, which the codec cannot. No converted
 * bound is outside those years, so such a time need only sort before or after them.
 */
static bool convert_extreme_time(struct partition_value *value, const struct column *column,
                                 struct span text)
{
    int64_t maximum = column->base_oid == OID_DATE ? INT32_MAX : INT64_MAX;
    bool is_infinite = span_equals_text(text, "infinity") || span_equals_text(text, "-infinity");

    if (!text.len || (value->text && !is_infinite))
        return false;

    bool is_early = text.data[0] == '-' || memmem(text.data, text.len, "BC", 2) ||
                    (text.len > 4 && memcmp(text.data, "0000", 4) == 0);

    value->number = is_early ? -maximum - is_infinite : maximum - !is_infinite;
    return true;
}

static bool convert_datum(struct partition_value *value, const struct column *column,
                          struct value json, struct span text, struct arena *arena)
{
    switch (partition_type_from_column(column)) {
    case PARTITION_TYPE_INTEGER:
        return parse_i64(text, &value->number);
    case PARTITION_TYPE_BOOL:
        value->number = span_equals_text(text, "true") || span_equals_text(text, "1");
        return true;
    case PARTITION_TYPE_TIME:
        return convert_binary(value, column, json, arena) ||
               convert_extreme_time(value, column, text);
    case PARTITION_TYPE_NUMERIC:
        return convert_numeric(value, text, arena);
    case PARTITION_TYPE_UUID:
        return convert_binary(value, column, json, arena);
    case PARTITION_TYPE_TEXT:
    case PARTITION_TYPE_ENUM:
        while (column->base_oid == OID_BPCHAR && text.len && text.data[text.len - 1] == ' ')
            text.len--;
        value->bytes = arena_copy(arena, text);
        return true;
    default:
        return false;
    }
}

bool partition_value_convert_text(struct partition_value *value, const struct column *column,
                                  struct arena *arena)
{
    enum partition_type type = partition_type_from_column(column);
    struct span text = span_from_text(value->text);
    struct buf json = {0};

    if (type == PARTITION_TYPE_TIME || type == PARTITION_TYPE_UUID)
        codec_text_to_json(column->codec, text, &(struct value_style){0}, &json);

    struct value quoted = {json.data, (uint32_t)json.len, VALUE_STRING, false};
    bool ok = convert_datum(value, column, quoted, text, arena);

    buf_release(&json);
    return ok;
}

bool partition_value_from_json(struct partition_value *value, const struct column *column,
                               struct value json, struct arena *arena)
{
    struct buf scratch = {0};

    *value =
        (struct partition_value){.kind = value_is_set(json) ? PARTITION_DATUM : PARTITION_NULL};
    if (!value_is_set(json))
        return json.kind == VALUE_NULL;

    bool ok = convert_datum(value, column, json, value_text(json, &scratch), arena);
    buf_release(&scratch);
    return ok;
}

static int compare_values(const struct partition_value *a, const struct partition_value *b)
{
    size_t common_len = a->bytes.len < b->bytes.len ? a->bytes.len : b->bytes.len;

    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;

    int order = common_len ? memcmp(a->bytes.data, b->bytes.data, common_len) : 0;
    return order ? order : (a->bytes.len > b->bytes.len) - (a->bytes.len < b->bytes.len);
}

int partition_value_compare(const struct partition_value *a, const struct partition_value *b,
                            size_t count)
{
    int order = 0;

    for (size_t i = 0; !order && i < count; i++)
        order = compare_values(&a[i], &b[i]);
    return order;
}

/* The hash is Bob Jenkins' lookup3, with PostgreSQL's initial state and treatment of the tail. */

static uint32_t rotate_left(uint32_t word, int bit_count)
{
    return word << bit_count | word >> (32 - bit_count);
}

static void mix_hash_state(uint32_t state[3])
{
    static const int ROTATIONS[] = {4, 6, 8, 16, 19, 4};

    for (size_t i = 0; i < COUNT_OF(ROTATIONS); i++) {
        uint32_t *source = &state[(i + 2) % 3];

        state[i % 3] = (state[i % 3] - *source) ^ rotate_left(*source, ROTATIONS[i]);
        *source += state[(i + 1) % 3];
    }
}

static uint64_t finish_hash_state(uint32_t state[3])
{
    static const int ROTATIONS[] = {14, 11, 25, 16, 4, 14, 24};

    for (size_t i = 0; i < COUNT_OF(ROTATIONS); i++) {
        uint32_t source = state[(i + 1) % 3];

        state[(i + 2) % 3] = (state[(i + 2) % 3] ^ source) - rotate_left(source, ROTATIONS[i]);
    }
    return (uint64_t)state[1] << 32 | state[2];
}

static uint64_t hash_bytes(struct span bytes)
{
    enum { BLOCK_SIZE = 12 };
    uint32_t initial = 0x9E3779B9U + (uint32_t)bytes.len + 3923095U;
    uint32_t state[3] = {initial + (uint32_t)(PARTITION_HASH_SEED >> 32),
                         initial + (uint32_t)PARTITION_HASH_SEED, initial};
    size_t tail_start = bytes.len - bytes.len % BLOCK_SIZE;

    mix_hash_state(state);
    for (size_t i = 0; i < bytes.len; i++) {
        size_t offset = i % BLOCK_SIZE;

        /* In the last, partial block, the third word's lowest byte stays unused. */
        offset += i >= tail_start && offset >= 8;
        state[offset / 4] += (uint32_t)(unsigned char)bytes.data[i] << 8 * (offset % 4);
        if (i % BLOCK_SIZE == BLOCK_SIZE - 1)
            mix_hash_state(state);
    }
    return finish_hash_state(state);
}

/* The halves are folded so that equal integers of all widths have the same hash. */
static uint64_t hash_number(int64_t number)
{
    uint32_t high = (uint32_t)((uint64_t)number >> 32);
    uint32_t word = (uint32_t)number ^ (number < 0 ? ~high : high);
    const char bytes[] = {(char)word, (char)(word >> 8), (char)(word >> 16), (char)(word >> 24)};

    return hash_bytes((struct span){bytes, sizeof bytes});
}

uint64_t partition_value_combine_hash(uint64_t row_hash, const struct partition_value *value,
                                      enum partition_type type)
{
    if (value->kind == PARTITION_NULL)
        return row_hash;

    uint64_t hash = type == PARTITION_TYPE_TEXT || type == PARTITION_TYPE_UUID
                        ? hash_bytes(value->bytes)
                        : hash_number(value->number);

    return row_hash ^ (hash + PARTITION_HASH_INCREMENT + (row_hash << 54) + (row_hash >> 7));
}
