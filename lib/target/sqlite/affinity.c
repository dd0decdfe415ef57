#include "target/sqlite/affinity.h"

#include <float.h>
#include <math.h>
#include <sqlite3.h>
#include <stdlib.h>

#include "apply/values.h"
#include "base/units.h"

static const double TWO_POWER_53 = 0x1p53;
static const double TWO_POWER_63 = 0x1p63;

/* Follows the rules of SQLite's "Determination Of Column Affinity". */
enum affinity affinity_from_type(const char *type)
{
    if (strcasestr(type, "INT"))
        return AFFINITY_INTEGER;
    if (strcasestr(type, "CHAR") || strcasestr(type, "CLOB") || strcasestr(type, "TEXT"))
        return AFFINITY_TEXT;
    if (!*type || strcasestr(type, "BLOB"))
        return AFFINITY_NONE;
    if (strcasestr(type, "REAL") || strcasestr(type, "FLOA") || strcasestr(type, "DOUB"))
        return AFFINITY_REAL;
    return AFFINITY_NUMERIC;
}

/* Returns whether SQLite reads `text` as a number: a decimal literal, with optional spaces. */
static bool parse_literal(const char *text, double *number)
{
    static const char SPACES[] = " \t\n\v\f\r";
    const char *start = text + strspn(text, SPACES);
    const char *literal_end = start + strspn(start, "0123456789+-.eE");
    char *end;

    *number = strtod(start, &end);
    return end > start && end == literal_end && !end[strspn(end, SPACES)];
}

static bool is_same_number(enum affinity affinity, const char *text, double number)
{
    int digit_count = value_count_significant_digits(span_from_text(text));
    double magnitude = fabs(number);
    int64_t integer;

    if (parse_i64(span_from_text(text), &integer))
        return affinity != AFFINITY_REAL || magnitude < TWO_POWER_53 || digit_count <= DBL_DIG;
    /* In this range SQLite turns the nearest double into an integer, which shows its error. */
    if (affinity != AFFINITY_REAL && magnitude >= TWO_POWER_53 && magnitude <= TWO_POWER_63)
        return false;
    return !digit_count || (digit_count <= DBL_DIG && isnormal(number));
}

static bool is_same_text(enum affinity affinity, const char *text, double number)
{
    char printed[32];
    int64_t integer;

    if (affinity != AFFINITY_REAL && parse_i64(span_from_text(text), &integer))
        return strcmp(format_i64(integer).text, text) == 0;
    if (affinity != AFFINITY_REAL && fabs(number) <= TWO_POWER_63 &&
        (fabs(number) >= TWO_POWER_53 || number == (double)(int64_t)number))
        return false;
    return strcmp(sqlite3_snprintf(sizeof printed, printed, "%!.15g", number), text) == 0;
}

bool affinity_keeps_value(enum affinity affinity, const char *text, bool is_number)
{
    double number;

    if (!parse_literal(text, &number))
        return true;
    return is_number ? is_same_number(affinity, text, number)
                     : is_same_text(affinity, text, number);
}
