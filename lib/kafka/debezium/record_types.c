/* Maps a table to Debezium's Connect schemas, and defines those of its other records. */
#include "kafka/debezium/record_types.h"

#define DEBEZIUM_DATA "io.debezium.data."
#define DEBEZIUM_TIME_TYPES "io.debezium.time."
#define COMMON "io.debezium.connector.common."
#define POSTGRESQL "io.debezium.connector.postgresql."

#define REQUIRED(field_name, type_kind)            \
    {                                              \
        .field = (field_name), .kind = (type_kind) \
    }
#define OPTIONAL(field_name, type_kind)                                 \
    {                                                                   \
        .field = (field_name), .kind = (type_kind), .is_optional = true \
    }
#define STRUCT_MEMBERS(type_name, fields)                                            \
    .kind = CONNECT_STRUCT, .name = (type_name), .version = 1, .children = (fields), \
    .child_count = COUNT_OF(fields)

static const struct connect_type SOURCE_FIELDS[] = {
    REQUIRED("version", CONNECT_STRING),
    REQUIRED("connector", CONNECT_STRING),
    REQUIRED("name", CONNECT_STRING),
    REQUIRED("ts_ms", CONNECT_INT64),
    {.field = "snapshot",
     .kind = CONNECT_STRING,
     .is_optional = true,
     .is_null_last = true,
     .name = DEBEZIUM_DATA "Enum",
     .version = 1,
     .parameters = "{\"allowed\":\"true,first,first_in_data_collection,last_in_data_collection,"
                   "last,false,incremental\"}",
     .default_json = "\"false\""},
    REQUIRED("db", CONNECT_STRING),
    OPTIONAL("sequence", CONNECT_STRING),
    OPTIONAL("ts_us", CONNECT_INT64),
    OPTIONAL("ts_ns", CONNECT_INT64),
    REQUIRED("schema", CONNECT_STRING),
    REQUIRED("table", CONNECT_STRING),
    OPTIONAL("txId", CONNECT_INT64),
    OPTIONAL("lsn", CONNECT_INT64),
    OPTIONAL("xmin", CONNECT_INT64),
    OPTIONAL("origin", CONNECT_STRING),
    OPTIONAL("origin_lsn", CONNECT_INT64),
};
static const struct connect_type SOURCE = {.field = "source",
                                           STRUCT_MEMBERS(POSTGRESQL "Source", SOURCE_FIELDS)};

static const struct connect_type BLOCK_FIELDS[] = {
    REQUIRED("id", CONNECT_STRING),
    REQUIRED("total_order", CONNECT_INT64),
    REQUIRED("data_collection_order", CONNECT_INT64),
};
static const struct connect_type BLOCK = {
    .field = "transaction", .is_optional = true, STRUCT_MEMBERS("event.block", BLOCK_FIELDS)};

static const struct connect_type HEARTBEAT_KEY[] = {REQUIRED("serverName", CONNECT_STRING)};
static const struct connect_type HEARTBEAT_VALUE[] = {REQUIRED("ts_ms", CONNECT_INT64)};
static const struct connect_type MESSAGE_KEY[] = {OPTIONAL("prefix", CONNECT_STRING)};
static const struct connect_type TRANSACTION_KEY[] = {REQUIRED("id", CONNECT_STRING)};
static const struct connect_type COLLECTION_FIELDS[] = {REQUIRED("data_collection", CONNECT_STRING),
                                                        REQUIRED("event_count", CONNECT_INT64)};
static const struct connect_type COLLECTION = {
    .is_optional = true, STRUCT_MEMBERS("event.collection", COLLECTION_FIELDS)};
static const struct connect_type TRANSACTION_VALUE[] = {
    REQUIRED("status", CONNECT_STRING),
    REQUIRED("id", CONNECT_STRING),
    OPTIONAL("event_count", CONNECT_INT64),
    {.field = "data_collections",
     .kind = CONNECT_ARRAY,
     .is_optional = true,
     .children = &COLLECTION,
     .child_count = 1},
    REQUIRED("ts_ms", CONNECT_INT64),
};

static const struct connect_type VARIABLE_DECIMAL_FIELDS[] = {REQUIRED("scale", CONNECT_INT32),
                                                              REQUIRED("value", CONNECT_BYTES)};
static const struct connect_type POINT_FIELDS[] = {
    REQUIRED("x", CONNECT_DOUBLE), REQUIRED("y", CONNECT_DOUBLE), OPTIONAL("wkb", CONNECT_BYTES),
    OPTIONAL("srid", CONNECT_INT32)};

static struct connect_type get_primitive_type(enum connect_kind kind)
{
    return (struct connect_type){.kind = kind};
}

static struct connect_type get_logical_type(enum connect_kind kind, const char *name)
{
    return (struct connect_type){.kind = kind, .name = name, .version = 1};
}

/* Returns a struct with a copy of `fields` in `arena`. */
static struct connect_type build_struct(const char *name, int version,
                                        const struct connect_type *fields, size_t count,
                                        struct arena *arena)
{
    return (struct connect_type){.kind = CONNECT_STRUCT,
                                 .name = name,
                                 .version = version,
                                 .children = memcpy(arena_alloc(arena, count * sizeof *fields),
                                                    fields, count * sizeof *fields),
                                 .child_count = count};
}

static struct connect_type build_enum_type(const struct enum_type *type, struct arena *arena)
{
    struct connect_type result = get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Enum");
    struct buf labels = {0};
    struct buf parameters = {0};

    for (size_t i = 0; i < type->labels.count; i++) {
        buf_add_text(&labels, i ? "," : "");
        buf_add_text(&labels, type->labels.items[i]);
    }
    buf_add_text(&parameters, "{\"allowed\":");
    debezium_encode_string(span_from_text(buf_get_text(&labels)), &parameters);
    buf_add_char(&parameters, '}');
    buf_release(&labels);
    result.parameters = connect_move_text_to_arena(&parameters, arena);
    return result;
}

static struct connect_type build_text_type(const struct column *column, struct arena *arena)
{
    if (column->enum_type)
        return build_enum_type(column->enum_type, arena);
    switch (column->base_oid) {
    case OID_JSON:
    case OID_JSON_ARRAY:
    case OID_JSONB:
    case OID_JSONB_ARRAY:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Json");
    case OID_XML:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Xml");
    case OID_TSVECTOR:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Tsvector");
    default:
        return debezium_has_extension_type(column, "ltree")
                   ? get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Ltree")
                   : get_primitive_type(CONNECT_STRING);
    }
}

static struct connect_type build_decimal_type(const struct column *column,
                                              const struct debezium_type *type, int decimal_mode,
                                              struct arena *arena)
{
    struct connect_type result = get_logical_type(CONNECT_BYTES, CONNECT_DATA "Decimal");

    if (decimal_mode > DECIMAL_PRECISE)
        return get_primitive_type(decimal_mode == DECIMAL_STRING ? CONNECT_STRING : CONNECT_DOUBLE);
    if (!type->has_scale)
        return (struct connect_type){
            .doc = "Variable scaled decimal",
            STRUCT_MEMBERS(DEBEZIUM_DATA "VariableScaleDecimal", VARIABLE_DECIMAL_FIELDS)};
    result.scale = type->size;
    result.precision = type->kind == DEBEZIUM_DECIMAL ? (column->typmod - 4) >> 16 : 0;
    result.parameters = connect_type_format_decimal_parameters(&result, arena);
    return result;
}

static struct connect_type build_bits_type(const struct debezium_type *type, struct arena *arena)
{
    struct connect_type result = get_logical_type(CONNECT_BYTES, DEBEZIUM_DATA "Bits");
    struct buf parameters = {0};

    if (type->size == 1)
        return get_primitive_type(CONNECT_BOOLEAN);
    buf_printf(&parameters, "{\"length\":\"%d\"}", type->size ? type->size : INT32_MAX);
    result.parameters = connect_move_text_to_arena(&parameters, arena);
    return result;
}

/* Returns the type of a time or a timestamp. */
static struct connect_type get_time_type(const struct debezium_type *type, int time_mode)
{
    bool is_time = type->kind == DEBEZIUM_TIME;
    enum connect_kind millis_kind = is_time ? CONNECT_INT32 : CONNECT_INT64;

    if (type->in_iso)
        return get_logical_type(CONNECT_STRING, is_time ? DEBEZIUM_TIME_TYPES "IsoTime"
                                                        : DEBEZIUM_TIME_TYPES "IsoTimestamp");
    if (type->in_nanos)
        return get_logical_type(CONNECT_INT64, is_time ? DEBEZIUM_TIME_TYPES "NanoTime"
                                                       : DEBEZIUM_TIME_TYPES "NanoTimestamp");
    if (time_mode == TIME_CONNECT)
        return get_logical_type(millis_kind,
                                is_time ? CONNECT_DATA "Time" : CONNECT_DATA "Timestamp");
    if (debezium_is_in_millis(type))
        return get_logical_type(millis_kind, is_time ? DEBEZIUM_TIME_TYPES "Time"
                                                     : DEBEZIUM_TIME_TYPES "Timestamp");
    return get_logical_type(CONNECT_INT64, is_time ? DEBEZIUM_TIME_TYPES "MicroTime"
                                                   : DEBEZIUM_TIME_TYPES "MicroTimestamp");
}

static enum connect_kind get_number_kind(uint32_t oid)
{
    return oid == OID_INT2 || oid == OID_INT2_ARRAY       ? CONNECT_INT16
           : oid == OID_INT4 || oid == OID_INT4_ARRAY     ? CONNECT_INT32
           : oid == OID_FLOAT4 || oid == OID_FLOAT4_ARRAY ? CONNECT_FLOAT
           : oid == OID_FLOAT8 || oid == OID_FLOAT8_ARRAY ? CONNECT_DOUBLE
                                                          : CONNECT_INT64;
}

static enum connect_kind get_binary_kind(const struct debezium_modes *modes)
{
    return modes->binary > BINARY_BYTES ? CONNECT_STRING : CONNECT_BYTES;
}

/* Returns the type of `column`, or of its elements if it is an array. */
static struct connect_type build_scalar_type(const struct column *column,
                                             const struct debezium_type *type,
                                             const struct debezium_modes *modes,
                                             struct arena *arena)
{
    switch (type->kind) {
    case DEBEZIUM_BOOL:
        return get_primitive_type(CONNECT_BOOLEAN);
    case DEBEZIUM_INTEGER:
    case DEBEZIUM_FLOAT:
        return get_primitive_type(get_number_kind(column->base_oid));
    case DEBEZIUM_DECIMAL:
    case DEBEZIUM_MONEY:
        return build_decimal_type(column, type, modes->decimal, arena);
    case DEBEZIUM_BYTES:
        return get_primitive_type(get_binary_kind(modes));
    case DEBEZIUM_DATE:
        return type->in_iso ? get_logical_type(CONNECT_STRING, DEBEZIUM_TIME_TYPES "IsoDate")
                            : get_logical_type(CONNECT_INT32, modes->time == TIME_CONNECT
                                                                  ? CONNECT_DATA "Date"
                                                                  : DEBEZIUM_TIME_TYPES "Date");
    case DEBEZIUM_TIME:
    case DEBEZIUM_TIMESTAMP:
        return get_time_type(type, modes->time);
    case DEBEZIUM_ZONED_TIME:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_TIME_TYPES "ZonedTime");
    case DEBEZIUM_ZONED_TIMESTAMP:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_TIME_TYPES "ZonedTimestamp");
    case DEBEZIUM_INTERVAL:
        return type->in_iso ? get_logical_type(CONNECT_STRING, DEBEZIUM_TIME_TYPES "Interval")
                            : get_logical_type(CONNECT_INT64, DEBEZIUM_TIME_TYPES "MicroDuration");
    case DEBEZIUM_BITS:
        return build_bits_type(type, arena);
    case DEBEZIUM_POINT:
        return (struct connect_type){.doc = "Geometry (POINT)",
                                     STRUCT_MEMBERS(DEBEZIUM_DATA "geometry.Point", POINT_FIELDS)};
    case DEBEZIUM_HSTORE:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Json");
    case DEBEZIUM_UUID:
        return get_logical_type(CONNECT_STRING, DEBEZIUM_DATA "Uuid");
    default:
        return build_text_type(column, arena);
    }
}

/* Returns the encoded value of column `index` in the rows that are older than it; or NULL. */
static const char *encode_fill_value(const struct envelope_layout *layout, size_t index,
                                     struct debezium_converter *converter, struct arena *arena)
{
    const struct column *column = &layout->schema->columns[index];
    const struct catalog_column *catalog = table_schema_get_catalog_column(layout->schema, column);
    struct debezium_type type = layout->types[index];
    struct buf line_json = {0};
    struct buf json = {0};

    if (!catalog || !catalog->fill)
        return NULL;
    type.is_embedded = false;
    codec_text_to_json(column->codec, span_from_text(catalog->fill), &(struct value_style){0},
                       &line_json);

    bool ok = debezium_encode_value(converter, &type, debezium_get_json_value(&line_json), &json);
    /* An Avro default cannot be NaN or infinite. */
    bool is_invalid = !ok || ((type.kind == DEBEZIUM_FLOAT || type.kind == DEBEZIUM_POINT ||
                               type.kind == DEBEZIUM_DECIMAL) &&
                              strpbrk(catalog->fill, "ay"));
    const char *text = connect_move_text_to_arena(&json, arena);

    buf_release(&line_json);
    return is_invalid ? NULL : text;
}

/* Returns `name`, or a copy that is valid in Avro if `for_avro` is set. */
static const char *get_field_name(const char *name, bool for_avro, struct arena *arena)
{
    struct buf text = {0};

    if (!for_avro)
        return name;
    debezium_adjust_name(span_from_text(name), &text);
    return connect_move_text_to_arena(&text, arena);
}

/* Returns NAMESPACE.`suffix`, in which each part is valid in Avro if `for_avro` is set. */
static const char *format_struct_name(const char *namespace, const char *suffix, bool for_avro,
                                      struct arena *arena)
{
    struct buf text = {0};

    for (const char *part = namespace, *end; part; part = *end ? end + 1 : NULL) {
        end = strchrnul(part, '.');
        if (for_avro)
            debezium_adjust_name((struct span){part, (size_t)(end - part)}, &text);
        else
            buf_add(&text, part, (size_t)(end - part));
        buf_add_char(&text, '.');
    }
    buf_add_text(&text, suffix);
    return connect_move_text_to_arena(&text, arena);
}

static void build_columns(struct record_types *types, const struct envelope_layout *layout,
                          struct debezium_converter *converter, const bool *is_optional,
                          bool for_avro)
{
    struct arena *arena = &types->arena;

    types->columns = arena_alloc(arena, layout->schema->column_count * sizeof *types->columns);
    for (size_t i = 0; i < layout->schema->column_count; i++) {
        const struct column *column = &layout->schema->columns[i];
        struct connect_type type =
            build_scalar_type(column, &layout->types[i], &layout->modes, arena);

        if (column->is_array) {
            type.is_optional = true;
            type = build_struct(NULL, 0, &type, 1, arena);
            type.kind = CONNECT_ARRAY;
        }
        type.field = get_field_name(column->name, for_avro, arena);
        type.is_optional = is_optional[i];
        /* An optional field gets no default, which converters would substitute for NULL. */
        if (for_avro && !type.is_optional)
            type.default_json = encode_fill_value(layout, i, converter, arena);
        types->columns[i] = type;
    }
}

void record_types_build_for_table(struct record_types *types, const struct envelope_layout *layout,
                                  struct debezium_converter *converter, const char *topic,
                                  const bool *is_optional, bool for_avro)
{
    const struct table_schema *schema = layout->schema;
    struct arena *arena = &types->arena;

    arena_reset(arena);
    build_columns(types, layout, converter, is_optional, for_avro);

    struct connect_type *key = arena_alloc(arena, schema->key_count * sizeof *key);
    for (size_t k = 0; k < schema->key_count; k++)
        key[k] = types->columns[schema->key[k]];
    types->key = build_struct(format_struct_name(topic, "Key", for_avro, arena), 0, key,
                              schema->key_count, arena);

    struct connect_type row = {.kind = CONNECT_STRUCT,
                               .is_optional = true,
                               .name = format_struct_name(topic, "Value", for_avro, arena),
                               .children = types->columns,
                               .child_count = schema->column_count};
    struct connect_type fields[] = {row,
                                    row,
                                    SOURCE,
                                    BLOCK,
                                    REQUIRED("op", CONNECT_STRING),
                                    OPTIONAL("ts_ms", CONNECT_INT64),
                                    OPTIONAL("ts_us", CONNECT_INT64),
                                    OPTIONAL("ts_ns", CONNECT_INT64)};
    fields[0].field = "before";
    fields[1].field = "after";
    types->value = build_struct(format_struct_name(topic, "Envelope", for_avro, arena), 2, fields,
                                COUNT_OF(fields), arena);
}

static struct connect_type build_message_value(const struct debezium_modes *modes,
                                               struct arena *arena)
{
    struct connect_type members[] = {OPTIONAL("prefix", CONNECT_STRING),
                                     OPTIONAL("content", get_binary_kind(modes))};
    struct connect_type message =
        build_struct(POSTGRESQL "Message", 1, members, COUNT_OF(members), arena);

    message.field = "message";

    struct connect_type fields[] = {REQUIRED("op", CONNECT_STRING),
                                    OPTIONAL("ts_ms", CONNECT_INT64), SOURCE, BLOCK, message};
    return build_struct(POSTGRESQL "MessageValue", 1, fields, COUNT_OF(fields), arena);
}

void record_types_build_auxiliary(struct record_types *types, enum auxiliary_kind kind,
                                  const struct debezium_modes *modes)
{
    arena_reset(&types->arena);
    if (kind == AUXILIARY_HEARTBEAT) {
        types->key = (struct connect_type){STRUCT_MEMBERS(COMMON "ServerNameKey", HEARTBEAT_KEY)};
        types->value = (struct connect_type){STRUCT_MEMBERS(COMMON "Heartbeat", HEARTBEAT_VALUE)};
    } else if (kind == AUXILIARY_TRANSACTION) {
        types->key =
            (struct connect_type){STRUCT_MEMBERS(COMMON "TransactionMetadataKey", TRANSACTION_KEY)};
        types->value = (struct connect_type){
            STRUCT_MEMBERS(COMMON "TransactionMetadataValue", TRANSACTION_VALUE)};
    } else {
        types->key = (struct connect_type){STRUCT_MEMBERS(POSTGRESQL "MessageKey", MESSAGE_KEY)};
        types->value = build_message_value(modes, &types->arena);
    }
}

void record_types_release(struct record_types *types)
{
    arena_release(&types->arena);
}
