#include "tools/filter/mask.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/units.h"
#include "format/scanner.h"
#include "tools/filter/comparable.h"
#include "types/decimal.h"
#include "types/type_oid.h"

/* A typmod of a character type or of numeric counts from this. */
enum { TYPMOD_BASE = 4 };

static const struct {
    const char *name;
    format_mask_fn *format;
} FORMAT_METHODS[] = {{"email", format_mask_email},
                      {"name", format_mask_name},
                      {"phone", format_mask_phone},
                      {"date", format_mask_date},
                      {"shift", format_mask_shift}};

static bool parse_method(struct mask *mask, const char *method, struct error *err)
{
    if (!method || text_has_prefix(method, MASK_CONSTANT_PREFIX)) {
        mask->constant = method ? method + strlen(MASK_CONSTANT_PREFIX) : MASK_TEXT;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(FORMAT_METHODS); i++)
        if (strcmp(method, FORMAT_METHODS[i].name) == 0)
            mask->format = FORMAT_METHODS[i].format;
    if (mask->format || strcmp(method, MASK_METHOD_NULL) == 0)
        return true;
    error_set(err, STATUS_LOCAL, "unknown method \"%s\" in %s", method, mask->rule->label);
    return error_hint(err, "Give email, name, phone, date, shift, null or constant:TEXT.");
}

/* Parses .KEY, .*, [INDEX] or [*] at *path, and advances it. */
static bool parse_step(const char **path, struct json_step *step)
{
    const char *text = *path;

    if (text_has_prefix(text, ".*") || text_has_prefix(text, "[*]")) {
        step->kind = *text == '.' ? JSON_STEP_ANY_KEY : JSON_STEP_ANY_INDEX;
        *path += *text == '.' ? 2 : 3;
        return true;
    }
    if (*text == '.') {
        ++*path;
        step->key = identifier_parse(path, ".[]*?'", IDENTIFIER_KEEP_CASE);
        return step->key != NULL;
    }

    struct span digits = {text + 1, strspn(text + 1, "0123456789")};
    uint64_t index;

    if (*text != '[' || digits.data[digits.len] != ']' || !parse_u64(digits, &index))
        return false;
    *step = (struct json_step){JSON_STEP_INDEX, NULL, index};
    *path = digits.data + digits.len + 1;
    return true;
}

bool mask_parse(struct mask *mask, const struct filter_rule *rule, struct error *err)
{
    const char *path = rule->json_path ? rule->json_path + 1 : "";

    *mask =
        (struct mask){.rule = rule, .steps = mem_alloc_zeroed(strlen(path), sizeof *mask->steps)};
    while (*path) {
        if (mask->step_count == SCAN_MAX_DEPTH ||
            !parse_step(&path, &mask->steps[mask->step_count++])) {
            error_set(err, STATUS_LOCAL, "invalid JSON path in %s", rule->label);
            return error_hint(err,
                              "Write $ followed by steps: .key, .\"any key\", .*, [0] or [*].");
        }
    }
    return parse_method(mask, rule->argument, err);
}

void mask_release(struct mask *mask)
{
    for (size_t i = 0; i < mask->step_count; i++)
        free(mask->steps[i].key);
    free(mask->steps);
}

static bool is_json_text(const char *text)
{
    char *array = mem_format("[%s]", text);
    struct fields elements = {0};
    struct error ignored = {0};
    bool is_valid = fields_scan(&elements, span_from_text(array), &ignored) && elements.count == 1;

    fields_release(&elements);
    error_clear(&ignored);
    free(array);
    return is_valid;
}

static bool fits_decimal_type(const struct column *column, struct span text)
{
    int precision = (column->typmod - TYPMOD_BASE) >> 16;
    int scale = (((column->typmod - TYPMOD_BASE) & 0x7FF) ^ 0x400) - 0x400;
    int64_t maximum = column->base_oid == OID_INT2   ? INT16_MAX
                      : column->base_oid == OID_INT4 ? INT32_MAX
                                                     : INT64_MAX;
    struct decimal_digits decimal;
    int64_t number;

    if (column->base_oid != OID_NUMERIC)
        return parse_i64(text, &number) && number <= maximum && number >= -maximum - 1;
    return decimal_parse(text, &decimal) &&
           (column->typmod < TYPMOD_BASE || span_equals_text(text, "0") ||
            ((int)decimal.fraction.len <= scale &&
             (int)decimal.integer_part.len - span_equals_text(decimal.integer_part, "0") <=
                 precision - scale));
}

/* Returns false if `text` is certainly no value of the column. The target judges other types. */
static bool is_valid_constant(const struct column *column, const char *text)
{
    struct comparable_type type = {type_class_from_column(column), column->enum_type};
    struct comparable_memory memory = {0};
    struct partition_value value;
    int character_count = 0;

    if (column->is_array)
        return text[0] == '{';
    if (type.type == TYPE_JSON)
        return is_json_text(text);
    if (type.type == TYPE_DECIMAL)
        return fits_decimal_type(column, span_from_text(text));
    for (const char *byte = text; *byte; byte++)
        character_count += (*byte & 0xC0) != 0x80;
    if (type_class_is_text(type.type))
        return column->typmod < TYPMOD_BASE || character_count <= column->typmod - TYPMOD_BASE;

    bool is_valid = comparable_parse(&value, type, span_from_text(text), &memory);
    comparable_memory_release(&memory);
    return is_valid;
}

static bool is_in_unique_index(const struct table_schema *schema, const struct column *column)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->unique_count; i++)
        for (size_t k = 0; k < catalog->unique[i].count; k++)
            if (catalog->unique[i].numbers[k] == column->number)
                return true;
    return column->in_key;
}

static bool is_not_null(const struct table_schema *schema, const struct column *column)
{
    const struct catalog_column *entry = table_schema_get_catalog_column(schema, column);

    return column->in_key || (entry && entry->not_null) ||
           (column->user_type_count && column->user_types[column->user_type_count - 1].not_null);
}

static bool accepts_format(format_mask_fn *format, const struct column *column)
{
    enum type_class type = type_class_from_column(column);

    if (type == TYPE_JSON)
        return !column->is_array;
    if (format == format_mask_date || format == format_mask_shift)
        return type_class_is_text(type) || type_class_is_time(type);
    return type_class_is_text(type) || (format == format_mask_phone && type == TYPE_DECIMAL);
}

/* Returns what makes `mask` unfit for `column`, with the fix; or NULL. */
static const char *find_misfit(const struct mask *mask, const struct table_schema *schema,
                               const struct column *column)
{
    enum type_class type = type_class_from_column(column);

    if (mask->rule->json_path && (column->is_array || (type != TYPE_JSON && type != TYPE_TEXT)))
        return "A JSON path needs a column of type json, jsonb or text.";
    if (mask->rule->json_path)
        return column->in_key && !mask->format
                   ? "The column is in the key, so it needs a method that keeps values distinct."
                   : NULL;
    if (mask->format)
        return accepts_format(mask->format, column)
                   ? NULL
                   : "The method does not apply to this type. Use null or constant:TEXT.";
    if (!mask->constant)
        return is_not_null(schema, column) ? "The column is NOT NULL. Use another method." : NULL;
    if (is_in_unique_index(schema, column))
        return "The column is in a unique index. Use email, name, phone or date, which keep values "
               "distinct.";
    return is_valid_constant(column, mask->constant)
               ? NULL
               : "Give a constant that is a value of this type.";
}

bool mask_check_column(const struct mask *mask, const struct table_schema *schema,
                       const struct column *column, struct error *err)
{
    const char *misfit = find_misfit(mask, schema, column);

    if (!misfit)
        return true;
    error_set(err, STATUS_PERMANENT, "%s does not fit column \"%s\" of table %s, of type %s",
              mask->rule->label, column->name, schema->label, column->type);
    return error_hint(err, "%s", misfit);
}
