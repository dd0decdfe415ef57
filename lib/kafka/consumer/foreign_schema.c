/* Maps Kafka Connect's types to PostgreSQL's, and guesses the types that nothing declares. */
#include "kafka/consumer/foreign_schema.h"

#include <stdlib.h>

#include "base/units.h"
#include "kafka/debezium/connect_schema.h"
#include "kafka/debezium/convert.h"

/* The first entry is the default. */
static const struct connect_type_mapping {
    const char *connect_name; /* the last part of a logical name, or a primitive type */
    const char *type;
    const char *suffix; /* follows the type modifier */
    uint32_t oid;
    uint32_t array_oid;
    int32_t typmod;
} TYPE_MAPPINGS[] = {
    {"string", "text", "", OID_TEXT, OID_TEXT_ARRAY, -1},
    {"boolean", "boolean", "", OID_BOOL, OID_BOOL_ARRAY, -1},
    {"int8", "smallint", "", OID_INT2, OID_INT2_ARRAY, -1},
    {"int16", "smallint", "", OID_INT2, OID_INT2_ARRAY, -1},
    {"int32", "integer", "", OID_INT4, OID_INT4_ARRAY, -1},
    {"int64", "bigint", "", OID_INT8, OID_INT8_ARRAY, -1},
    {"float", "real", "", OID_FLOAT4, OID_FLOAT4_ARRAY, -1},
    {"float32", "real", "", OID_FLOAT4, OID_FLOAT4_ARRAY, -1},
    {"double", "double precision", "", OID_FLOAT8, OID_FLOAT8_ARRAY, -1},
    {"float64", "double precision", "", OID_FLOAT8, OID_FLOAT8_ARRAY, -1},
    {"bytes", "bytea", "", OID_BYTEA, OID_BYTEA_ARRAY, -1},
    {"struct", "jsonb", "", OID_JSONB, OID_JSONB_ARRAY, -1},
    {"map", "jsonb", "", OID_JSONB, OID_JSONB_ARRAY, -1},
    {"Decimal", "numeric", "", OID_NUMERIC, OID_NUMERIC_ARRAY, -1},
    {"VariableScaleDecimal", "numeric", "", OID_NUMERIC, OID_NUMERIC_ARRAY, -1},
    {"Date", "date", "", OID_DATE, OID_DATE_ARRAY, -1},
    {"IsoDate", "date", "", OID_DATE, OID_DATE_ARRAY, -1},
    {"Time", "time", " without time zone", OID_TIME, OID_TIME_ARRAY, 3},
    {"MicroTime", "time", " without time zone", OID_TIME, OID_TIME_ARRAY, -1},
    {"NanoTime", "time", " without time zone", OID_TIME, OID_TIME_ARRAY, -1},
    {"IsoTime", "time", " without time zone", OID_TIME, OID_TIME_ARRAY, -1},
    {"ZonedTime", "time", " with time zone", OID_TIMETZ, OID_TIMETZ_ARRAY, -1},
    {"Timestamp", "timestamp", " without time zone", OID_TIMESTAMP, OID_TIMESTAMP_ARRAY, 3},
    {"MicroTimestamp", "timestamp", " without time zone", OID_TIMESTAMP, OID_TIMESTAMP_ARRAY, -1},
    {"NanoTimestamp", "timestamp", " without time zone", OID_TIMESTAMP, OID_TIMESTAMP_ARRAY, -1},
    {"IsoTimestamp", "timestamp", " without time zone", OID_TIMESTAMP, OID_TIMESTAMP_ARRAY, -1},
    {"ZonedTimestamp", "timestamp", " with time zone", OID_TIMESTAMPTZ, OID_TIMESTAMPTZ_ARRAY, -1},
    {"MicroDuration", "interval", "", OID_INTERVAL, OID_INTERVAL_ARRAY, -1},
    {"NanoDuration", "interval", "", OID_INTERVAL, OID_INTERVAL_ARRAY, -1},
    {"Interval", "interval", "", OID_INTERVAL, OID_INTERVAL_ARRAY, -1},
    {"Json", "json", "", OID_JSON, OID_JSON_ARRAY, -1},
    {"Xml", "xml", "", OID_XML, OID_XML_ARRAY, -1},
    {"Uuid", "uuid", "", OID_UUID, OID_UUID_ARRAY, -1},
    {"Tsvector", "tsvector", "", OID_TSVECTOR, OID_TSVECTOR_ARRAY, -1},
    {"Point", "point", "", OID_POINT, OID_POINT_ARRAY, -1},
    {"Bits", "bit varying", "", OID_VARBIT, OID_VARBIT_ARRAY, -1},
};

/* The state of foreign_schema_infer(). */
struct foreign_schema_builder {
    const struct schema_sample *sample;
    struct guessed_columns *guesses;
    struct connect_schema declared;
    struct column *columns;
    size_t column_count;
    struct arena arena; /* has the arrays and strings of the draft */
};

/* Returns the mapping of a primitive type or logical name, which may be NULL; or NULL. */
static const struct connect_type_mapping *find_type_mapping(const char *name)
{
    if (name && strrchr(name, '.'))
        name = strrchr(name, '.') + 1;
    for (size_t i = 0; name && i < COUNT_OF(TYPE_MAPPINGS); i++)
        if (strcmp(TYPE_MAPPINGS[i].connect_name, name) == 0)
            return &TYPE_MAPPINGS[i];
    return NULL;
}

/* Returns the column `name` among the `count` of `columns`, or NULL. */
static const struct column *find_column(const struct column *columns, size_t count,
                                        const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (nullable_text_equals(columns[i].name, name))
            return &columns[i];
    return NULL;
}

static const char *copy_text_to_arena(struct arena *arena, struct span text)
{
    char *copy = arena_alloc(arena, text.len + 1);

    if (text.len)
        memcpy(copy, text.data, text.len);
    copy[text.len] = '\0';
    return copy;
}

/* Returns the column for `field`, with the PostgreSQL type of `mapping`. */
static struct column build_column(struct arena *arena, const struct connect_field *field,
                                  const struct connect_type_mapping *mapping)
{
    enum { VARHDRSZ = 4 };
    struct buf type = {0};
    int64_t typmod = mapping->typmod;

    buf_add_text(&type, mapping->type);
    if (strcmp(mapping->connect_name, "Decimal") == 0) {
        buf_printf(&type, "(%" PRId64 ",%" PRId64 ")", field->precision, field->scale);
        typmod = field->precision * 0x10000 + (field->scale & 0x7FF) + VARHDRSZ;
    } else if (typmod >= 0) {
        buf_printf(&type, "(%" PRId64 ")", typmod);
    }
    buf_printf(&type, "%s%s", mapping->suffix, field->is_array ? "[]" : "");

    struct column column = {
        .name = field->name,
        .type = copy_text_to_arena(arena, buf_get_span(&type)),
        .base_oid = field->is_array ? mapping->array_oid : mapping->oid,
        .typmod = (int32_t)typmod,
        .in_nanoseconds = strncmp(mapping->connect_name, "Nano", strlen("Nano")) == 0,
    };
    buf_release(&type);
    return column;
}

/* Returns a shallow copy of the target's column, marked as not having the source's own type. */
static struct column copy_target_column(const struct column *target_column)
{
    struct column column = *target_column;

    column.has_inferred_type = true;
    return column;
}

/* Returns the column for a field of the Connect schema. `target_column` may be NULL. */
static struct column build_declared_column(struct arena *arena, const struct connect_field *field,
                                           const struct column *target_column)
{
    const struct connect_type_mapping *mapping = find_type_mapping(field->logical_name);
    enum debezium_kind target_kind =
        target_column ? debezium_get_column_kind(target_column) : DEBEZIUM_TEXT;

    /* A Connect schema does not distinguish these from JSON, a boolean, or bit varying. */
    if (target_kind == DEBEZIUM_HSTORE || target_kind == DEBEZIUM_BITS)
        return *target_column;
    /* Under another binary.handling.mode, a bytea is declared as a string. */
    if (target_kind == DEBEZIUM_BYTES && !mapping && nullable_text_equals(field->type, "string"))
        return copy_target_column(target_column);
    if (!mapping)
        mapping = find_type_mapping(field->type);
    return build_column(arena, field, mapping ? mapping : TYPE_MAPPINGS);
}

/* Returns the name of the Connect type that most likely produced `value`. */
static const char *guess_connect_type(struct value value)
{
    struct span json = value_json(value);

    if (value.kind == VALUE_OBJECT && memmem(json.data, json.len, "\"scale\"", strlen("\"scale\"")))
        return "VariableScaleDecimal";
    if (value.kind == VALUE_NUMBER)
        return parse_i64(json, &(int64_t){0}) ? "int64" : "double";
    if (span_equals_text(json, "\"NaN\"") || span_equals_text(json, "\"Infinity\"") ||
        span_equals_text(json, "\"-Infinity\""))
        return "double";
    return value.kind == VALUE_BOOL ? "boolean" : value.kind >= VALUE_ARRAY ? "struct" : "string";
}

/* Guesses the type of column `name` from `value`, and appends the column to the guesses. */
static struct column guess_column(struct foreign_schema_builder *builder, const char *name,
                                  struct value value)
{
    struct guessed_columns *guesses = builder->guesses;
    struct column column = build_column(&builder->arena, &(struct connect_field){.name = name},
                                        find_type_mapping(guess_connect_type(value)));

    column.name = mem_copy_text(column.name);
    column.type = mem_copy_text(column.type);
    column.is_guessed = true;
    guesses->items =
        mem_grow(guesses->items, &guesses->capacity, guesses->count + 1, sizeof *guesses->items);
    guesses->items[guesses->count++] = column;
    return column;
}

void guessed_columns_release(struct guessed_columns *guesses)
{
    for (size_t i = 0; i < guesses->count; i++) {
        free((char *)guesses->items[i].name);
        free((char *)guesses->items[i].type);
    }
    free(guesses->items);
}

static struct column infer_column(struct foreign_schema_builder *builder, const char *name,
                                  struct value value)
{
    const struct table_description *target = builder->sample->target;
    const struct column *target_column =
        target ? find_column(target->columns, target->column_count, name) : NULL;
    const struct column *earlier_guess =
        find_column(builder->guesses->items, builder->guesses->count, name);

    for (size_t i = 0; i < builder->declared.field_count; i++)
        if (strcmp(builder->declared.fields[i].name, name) == 0)
            return build_declared_column(&builder->arena, &builder->declared.fields[i],
                                         target_column);
    if (earlier_guess)
        return *earlier_guess;
    return target_column ? copy_target_column(target_column) : guess_column(builder, name, value);
}

/* Adds a column for each member of `row` that has none yet. Returns the names of all members. */
static struct text_list add_columns(struct foreign_schema_builder *builder,
                                    const struct fields *row)
{
    struct text_list names = {arena_alloc(&builder->arena, row->count * sizeof(char *)),
                              row->count};
    struct buf scratch = {0};

    for (size_t i = 0; i < row->count; i++) {
        const char *name =
            copy_text_to_arena(&builder->arena, value_text(row->items[i].name, &scratch));

        names.items[i] = name;
        if (!find_column(builder->columns, builder->column_count, name)) {
            builder->columns[builder->column_count] =
                infer_column(builder, name, row->items[i].value);
            builder->column_count++;
        }
    }
    buf_release(&scratch);
    return names;
}

struct table_schema *foreign_schema_infer(const struct schema_sample *sample,
                                          struct guessed_columns *guesses, struct error *err)
{
    const rd_kafka_message_t *record = sample->record;
    struct foreign_schema_builder builder = {.sample = sample, .guesses = guesses};
    struct first_record first_record = {
        .topic = rd_kafka_topic_name(record->rkt),
        .partition = record->partition,
        .offset = record->offset,
        .ts_ms = rd_kafka_message_timestamp(record, NULL),
    };
    struct table_schema draft = {.nspname = sample->nspname,
                                 .relname = sample->relname,
                                 .is_inferred = true,
                                 .first_record = &first_record};

    if (value_is_set(sample->connect_schema) &&
        !connect_schema_parse(&builder.declared, value_json(sample->connect_schema),
                              sample->row == sample->key, &builder.arena, err))
        return NULL;
    builder.columns = arena_alloc(&builder.arena, (sample->row->count + sample->key->count) *
                                                      sizeof *builder.columns);
    add_columns(&builder, sample->row);
    draft.key_names = add_columns(&builder, sample->key);
    draft.columns = builder.columns;
    draft.column_count = builder.column_count;

    struct table_schema *schema = table_schema_new(&draft, err);
    arena_release(&builder.arena);
    return schema;
}
