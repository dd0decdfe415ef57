/* Computes the number that each numeric field type indexes, and compares it with the value. */
#include "target/kv/opensearch/precision.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "apply/values.h"
#include "base/invariant.h"
#include "format/scanner.h"

enum { HALF_FLOAT_BITS = 11 };

struct opensearch_numeric_type {
    const char *name;
    bool is_integer;
    int mantissa_bits; /* 0 for integers and scaled_float */
    long double min;
    long double max;
};

static const struct opensearch_numeric_type NUMERIC_TYPES[] = {
    {"byte", true, 0, INT8_MIN, INT8_MAX},
    {"short", true, 0, INT16_MIN, INT16_MAX},
    {"integer", true, 0, INT32_MIN, INT32_MAX},
    {"long", true, 0, INT64_MIN, INT64_MAX},
    {"unsigned_long", true, 0, 0, UINT64_MAX},
    {"scaled_float", false, 0, -0x1p53L, 0x1p53L},
    {"half_float", false, HALF_FLOAT_BITS, -65504, 65504},
    {"float", false, FLT_MANT_DIG, -FLT_MAX, FLT_MAX},
    {"double", false, DBL_MANT_DIG, -DBL_MAX, DBL_MAX},
};

bool precision_check_init(struct precision_check *check, const struct table_schema *schema,
                          size_t column_index, const struct opensearch_field *field)
{
    const struct column *column = &schema->columns[column_index];

    for (size_t i = 0; field->exists && i < COUNT_OF(NUMERIC_TYPES); i++) {
        const struct opensearch_numeric_type *type = &NUMERIC_TYPES[i];

        /* pgcdc itself maps floats and numeric to double, and accepts that rounding. */
        if (strcmp(field->type, type->name) != 0 || mapping_has_default_type(column, type->name))
            continue;
        *check = (struct precision_check){
            .column_index = column_index,
            .type = type,
            .scaling_factor = field->scaling_factor,
            /* Without ignore_malformed the server rejects them. With it, NaN is omitted by design.
             */
            .accepts_non_numbers =
                !field->ignores_malformed || mapping_has_default_type(column, "double"),
        };
        return true;
    }
    return false;
}

const char *precision_get_type_name(const struct precision_check *check)
{
    return check->type->name;
}

/* Rounds half away from zero. The magnitude must be below 2^63. */
static long double round_to_integer(long double number)
{
    return (long double)(int64_t)(number + (number < 0 ? -0.5L : 0.5L));
}

static long double get_indexed_number(const struct precision_check *check, long double number)
{
    int exponent;

    if (check->type->mantissa_bits == FLT_MANT_DIG)
        return (float)number;
    if (check->type->mantissa_bits == DBL_MANT_DIG)
        return (double)number;
    if (!check->type->mantissa_bits)
        return round_to_integer(number * check->scaling_factor) / check->scaling_factor;

    /* Below 2^-14, a half float has a fixed exponent. */
    frexpl(number, &exponent);
    exponent = (exponent < -13 ? -13 : exponent) - HALF_FLOAT_BITS;
    return ldexpl(round_to_integer(ldexpl(number, -exponent)), exponent);
}

/* Returns true if the indexed number, printed with as many digits as `text` has, equals `number`.
 */
static bool is_exact(const struct precision_check *check, const char *text, long double number)
{
    const struct opensearch_numeric_type *type = check->type;
    long double scaled = check->scaling_factor > 0 ? number * check->scaling_factor : number;
    int digit_count = value_count_significant_digits(span_from_text(text));
    char printed[64];

    if (scaled < type->min || scaled > type->max)
        return false;
    if (!digit_count)
        return true;
    if (type->is_integer) {
        snprintf(printed, sizeof printed, "%.0Lf", number);
        return strtold(printed, NULL) == number &&
               value_count_significant_digits(span_from_text(printed)) == digit_count;
    }
    if (digit_count > DBL_DECIMAL_DIG)
        return false;
    snprintf(printed, sizeof printed, "%.*Lg", digit_count, get_indexed_number(check, number));
    return strtold(printed, NULL) == number;
}

static bool is_accepted(const struct precision_check *check, const char *text)
{
    char *end;
    long double number = strtold(text, &end);
    bool is_decimal = end > text && !*end && !text[strspn(text, "0123456789+-.eE")];

    return is_decimal ? is_exact(check, text, number) : check->accepts_non_numbers;
}

static char *find_inexact_element(const struct precision_check *check, struct value array)
{
    struct fields elements = {0};
    struct error err = {0};
    char *inexact = NULL;
    bool is_valid = fields_scan(&elements, value_json(array), &err);

    ASSERT(is_valid);
    for (size_t i = 0; !inexact && i < elements.count; i++)
        inexact = precision_find_inexact_number(check, elements.items[i].value);
    fields_release(&elements);
    return inexact;
}

char *precision_find_inexact_number(const struct precision_check *check, struct value value)
{
    if (value.kind == VALUE_ARRAY)
        return find_inexact_element(check, value);
    if (!value_is_set(value))
        return NULL;

    size_t quote_size = value.kind == VALUE_STRING;
    char *text = mem_copy_span(value.data + quote_size, value.len - 2 * quote_size);

    if (!is_accepted(check, text))
        return text;
    free(text);
    return NULL;
}
