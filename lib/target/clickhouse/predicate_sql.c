#include "target/clickhouse/predicate_sql.h"

#include "target/clickhouse/types.h"
#include "types/type_oid.h"

struct condition_writer {
    struct buf *sql;
    const struct table_schema *schema;
    const struct clickhouse_layout *layout;
    bool has_failed;
};

/* Adds "COLUMN OPERATOR VALUE". */
static void add_comparison(struct condition_writer *writer, const struct bound_level *level,
                           size_t key_index, const char *operator,
                           const struct partition_value * value)
{
    const struct column *column = &writer->schema->columns[level->key_indexes[key_index]];
    const struct stored_column *stored = &writer->layout->columns[level->key_indexes[key_index]];
    bool is_text =
        column->base_oid == OID_TEXT || column->base_oid == OID_VARCHAR || column->enum_type;
    struct buf json = {0};
    struct buf encoded = {0};

    codec_text_to_json(column->codec, span_from_text(value->text), &(struct value_style){0}, &json);

    const char *text = buf_get_text(&json);
    enum value_kind kind = *text == '"'                      ? VALUE_STRING
                           : stored->type.kind == DATUM_BOOL ? VALUE_BOOL
                                                             : VALUE_NUMBER;

    /* ClickHouse orders UUIDs by their second half. */
    writer->has_failed |= (stored->type.kind == DATUM_STRING && !is_text &&
                           !(stored->type.is_uuid && level->strategy == PARTITION_LIST)) ||
                          !clickhouse_encode(stored->type, column,
                                             (struct value){text, (uint32_t)json.len, (uint8_t)kind,
                                                            kind == VALUE_STRING},
                                             &encoded);
    buf_printf(writer->sql, "`%s` %s ", stored->stored_name, operator);
    if (!writer->has_failed)
        clickhouse_add_constant(writer->sql, stored->type, buf_get_span(&encoded));
    buf_release(&json);
    buf_release(&encoded);
}

/* Adds the condition that the key, from `key_index` on, is at or above the bound `values`. */
static void add_lower_limit(struct condition_writer *writer, const struct bound_level *range,
                            const struct partition_value *values, size_t key_index)
{
    if (key_index == range->key_count || values[key_index].kind != PARTITION_DATUM) {
        buf_add_text(writer->sql,
                     key_index < range->key_count && values[key_index].kind == PARTITION_MAXVALUE
                         ? "0"
                         : "1");
        return;
    }
    buf_add_char(writer->sql, '(');
    add_comparison(writer, range, key_index, ">", &values[key_index]);
    buf_add_text(writer->sql, " OR ");
    add_comparison(writer, range, key_index, "=", &values[key_index]);
    buf_add_text(writer->sql, " AND ");
    add_lower_limit(writer, range, values, key_index + 1);
    buf_add_char(writer->sql, ')');
}

static const char *get_key_name(const struct condition_writer *writer,
                                const struct bound_level *level, size_t key_index)
{
    return writer->layout->columns[level->key_indexes[key_index]].stored_name;
}

static void add_level(struct condition_writer *writer, const struct bound_level *level)
{
    struct buf *sql = writer->sql;

    writer->has_failed |= level->strategy == PARTITION_HASH;
    for (size_t i = 0; level->strategy == PARTITION_LIST && i < level->value_count; i++) {
        buf_add_text(sql, " OR ");
        if (level->values[i].kind == PARTITION_NULL)
            buf_printf(sql, "isNull(`%s`)", get_key_name(writer, level, 0));
        else
            add_comparison(writer, level, 0, "=", &level->values[i]);
    }
    if (level->strategy != PARTITION_RANGE)
        return;
    buf_add_text(sql, " OR ");
    for (size_t i = 0; i < level->key_count; i++)
        buf_printf(sql, "isNotNull(`%s`) AND ", get_key_name(writer, level, i));
    add_lower_limit(writer, level, level->values, 0);
    buf_add_text(sql, " AND (NOT ");
    add_lower_limit(writer, level, level->values + level->key_count, 0);
    buf_add_char(sql, ')');
}

static void add_node(struct condition_writer *writer, const struct predicate_node *node)
{
    buf_printf(writer->sql, "equals(%d, ifNull(%d", node->kind != PREDICATE_NONE,
               node->kind == PREDICATE_ALL);
    for (size_t i = 0; i < node->level_count; i++)
        add_level(writer, &node->levels[i]);
    for (const struct predicate_node *operand = node->first_operand; operand;
         operand = operand->next) {
        buf_add_text(writer->sql, node->kind == PREDICATE_ALL ? " AND " : " OR ");
        add_node(writer, operand);
    }
    buf_add_text(writer->sql, ", 0))");
}

bool clickhouse_add_predicate(struct buf *sql, const struct row_predicate *predicate,
                              const struct clickhouse_layout *layout)
{
    struct condition_writer writer = {sql, predicate->schema, .layout = layout};

    add_node(&writer, predicate->root);
    return !writer.has_failed;
}
