/* Resolves the source's types on the target, and knows which conversions lose nothing. */
#include "target/postgres/types.h"

#include <stdlib.h>

#include "base/units.h"
#include "target/postgres/connection.h"
#include "types/type_oid.h"

enum { NO_TYPMOD = -1, TYPMOD_HEADER = 4, MAX_TIME_PRECISION = 6 };

/*
 * An extension's type is also found in another schema. A domain counts only if it has the source's
 * base type: it may be the remainder of one that the source has dropped and created again.
 */
static const char RESOLVE_TYPES[] =
    "SELECT coalesce(format_type(domain.oid, -1), format_type(resolved, c.typmod)),"
    " format_type(resolved, -1), resolved, c.base <> c.type AND declared IS NULL"
    " FROM unnest($1::text[], $2::text[], $3::int4[], $4::name[], $5::name[]) WITH ORDINALITY"
    "  c(type, base, typmod, extension, extension_type, n),"
    " to_regtype(c.type) declared, coalesce(to_regtype(c.base)::oid, (SELECT CASE WHEN c.base"
    "  LIKE '%[]' THEN t.typarray ELSE t.oid END FROM pg_extension e JOIN pg_type t"
    "  ON t.typname = c.extension_type AND t.typnamespace = e.extnamespace"
    "  WHERE e.extname = c.extension)) resolved"
    " LEFT JOIN LATERAL (WITH RECURSIVE down(oid, mod, is_array) AS ("
    "   SELECT declared::oid, -1, false UNION ALL"
    "   SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, typtypmod,"
    "    is_array OR typtype <> 'd' FROM down JOIN pg_type USING (oid)"
    "   WHERE typtype = 'd' OR typcategory = 'A')"
    "  SELECT declared::oid FROM down JOIN pg_type USING (oid) WHERE c.base <> c.type"
    "  AND (CASE WHEN is_array THEN typarray ELSE oid END = resolved AND mod = c.typmod"
    "   OR is_array AND typarray = 0) LIMIT 1) domain(oid) ON true ORDER BY n";

enum { ARG_TYPES, ARG_BASES, ARG_TYPMODS, ARG_EXTENSIONS, ARG_EXTENSION_TYPES, ARG_COUNT };

/* Returns the description of the column's base type, if that is an extension's; else zeros. */
static struct user_type get_extension_type(const struct column *column)
{
    size_t count = column->user_type_count;

    while (count && column->user_types[count - 1].kind == USER_TYPE_DOMAIN)
        count--;
    return count && column->user_types[count - 1].kind == USER_TYPE_EXTENSION
               ? column->user_types[count - 1]
               : (struct user_type){0};
}

static struct db_result *query_types(struct db *db, const struct table_schema *schema,
                                     struct error *err)
{
    struct buf arrays[ARG_COUNT] = {0};
    const char *args[ARG_COUNT];

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        struct user_type extension_type = get_extension_type(column);

        array_parameter_add(&arrays[ARG_TYPES], column->type);
        array_parameter_add(&arrays[ARG_BASES], column->base);
        array_parameter_add(&arrays[ARG_TYPMODS], format_i64(column->typmod).text);
        array_parameter_add(&arrays[ARG_EXTENSIONS], extension_type.extension);
        array_parameter_add(&arrays[ARG_EXTENSION_TYPES], extension_type.name);
    }
    for (size_t i = 0; i < ARG_COUNT; i++)
        args[i] = array_parameter_finish(&arrays[i]);

    struct db_result *result = db_query_prepared(db, RESOLVE_TYPES, ARG_COUNT, args, err);

    for (size_t i = 0; i < ARG_COUNT; i++)
        buf_release(&arrays[i]);
    return result;
}

bool types_resolve(struct db *db, const struct table_schema *schema,
                   struct resolved_type_list *list, struct error *err)
{
    if (list->items)
        return true;
    list->result = query_types(db, schema, err);
    if (!list->result)
        return error_context(err, "could not look up the types of table %s", schema->label);
    list->items = mem_alloc_zeroed(schema->column_count, sizeof *list->items);
    for (int row = 0; row < (int)schema->column_count; row++)
        list->items[row] = (struct resolved_type){
            db_get_text(list->result, row, 0), db_get_text(list->result, row, 1),
            db_get_oid(list->result, row, 2), db_get_bool(list->result, row, 3)};
    return true;
}

void resolved_type_list_release(struct resolved_type_list *list)
{
    free(list->items);
    db_result_free(list->result);
    *list = (struct resolved_type_list){0};
}

/* Returns the scale, which is the signed value in the low 11 bits of a numeric's typmod. */
static int get_numeric_scale(int32_t typmod)
{
    return (((typmod - TYPMOD_HEADER) & 0x7FF) ^ 0x400) - 0x400;
}

static int count_integer_digits(int32_t typmod)
{
    return ((typmod - TYPMOD_HEADER) >> 16) - get_numeric_scale(typmod);
}

static bool is_wider_typmod(uint32_t oid, int32_t from, int32_t to)
{
    if (to == NO_TYPMOD || to == from)
        return true;
    switch (oid) {
    case OID_TIME:
    case OID_TIMETZ:
    case OID_TIMESTAMP:
    case OID_TIMESTAMPTZ:
        return to >= (from == NO_TYPMOD ? MAX_TIME_PRECISION : from);
    case OID_VARCHAR:
    case OID_VARBIT:
        return from >= 0 && to >= from;
    case OID_NUMERIC:
        return from >= TYPMOD_HEADER && get_numeric_scale(to) >= get_numeric_scale(from) &&
               count_integer_digits(to) >= count_integer_digits(from);
    default:
        return false;
    }
}

bool types_is_lossless(struct base_type from, struct base_type to)
{
    if (from.oid == to.oid)
        return to.oid < OID_FIRST_USER && is_wider_typmod(to.oid, from.typmod, to.typmod);
    if (to.typmod != NO_TYPMOD)
        return false;
    switch (to.oid) {
    case OID_TEXT:
    case OID_VARCHAR:
        return true;
    case OID_NUMERIC:
        return from.oid == OID_INT2 || from.oid == OID_INT4 || from.oid == OID_INT8;
    case OID_INT8:
    case OID_INT4:
        return from.oid == OID_INT2 || from.oid == OID_INT4;
    case OID_FLOAT8:
        return from.oid == OID_INT2 || from.oid == OID_INT4 || from.oid == OID_FLOAT4;
    case OID_JSON:
        return from.oid == OID_JSONB;
    default:
        return false;
    }
}

bool types_can_store_column(const struct table_schema *schema, const struct column *source,
                            const struct target_attribute *target)
{
    const struct catalog_column *latest = table_schema_get_catalog_column(schema, source);
    const char *target_type = target->definition->type;

    /* The source has since converted these rows to the target's type itself. */
    if (latest && nullable_text_equals(latest->type, target_type) &&
        strcmp(target_type, source->type) != 0)
        return true;
    return types_is_lossless((struct base_type){source->base_oid, source->typmod},
                             target->base_type) ||
           strcmp(target_type, source->base) == 0 ||
           nullable_text_equals(target->user_base, source->base);
}

bool types_has_element(const char *type, const char *element)
{
    size_t length = strlen(element);

    return strncmp(type, element, length) == 0 &&
           (!type[length] || strcmp(type + length, "[]") == 0);
}

const char *types_get_widest_type(const char *type)
{
    static const struct {
        const char *type;
        const char *widest;
    } families[] = {
        {"smallint", "numeric"},
        {"integer", "numeric"},
        {"bigint", "numeric"},
        {"real", "numeric"},
        {"double precision", "numeric"},
        {"money", "numeric"},
        {"date", "timestamptz"},
        {"timestamp without time zone", "timestamptz"},
        {"time without time zone", "timetz"},
    };

    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (types_has_element(type, families[i].type))
            return families[i].widest;
    return NULL;
}

bool types_need_value_check(const struct table_schema *schema, const struct column *source,
                            const struct target_attribute *target)
{
    if (source->is_metadata || target->enum_name)
        return false;
    /* The fields of a type with the source's name may still be narrower. */
    if (!schema->is_inferred)
        return target->is_nested || !types_can_store_column(schema, source, target);

    const char *widest = types_get_widest_type(target->base);
    /* Other producers print floats with other digits. */
    if (target->base_type.oid == source->base_oid && nullable_text_equals(widest, "numeric") &&
        !types_has_element(target->base, "money"))
        return false;
    return target->base_type.typmod != NO_TYPMOD || widest;
}
