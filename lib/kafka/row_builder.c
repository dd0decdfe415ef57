/* Converts JSON values to cells, and writes them as change lines. */
#include "kafka/row_builder.h"

#include "types/type_oid.h"

void row_builder_release(struct row_builder *builder)
{
    writer_free(builder->writer);
    arena_release(&builder->arena);
    buf_release(&builder->text);
}

void row_builder_reset(struct row_builder *builder)
{
    arena_reset(&builder->arena);
}

struct cell *row_builder_new_row(struct row_builder *builder, const struct table_schema *schema,
                                 enum cell_kind kind)
{
    struct cell *row = arena_alloc(&builder->arena, schema->column_count * sizeof *row);

    for (size_t i = 0; i < schema->column_count; i++)
        row[i] = (struct cell){.kind = (uint8_t)kind};
    return row;
}

struct cell row_builder_convert_value(struct row_builder *builder, const struct column *column,
                                      struct value value)
{
    /* The codec of an array of a user-defined type treats it as text, without elements. */
    const struct codec *codec = column->is_array && !codec_get_element(column->codec)
                                    ? codec_get_by_oid(OID_TEXT_ARRAY)
                                    : column->codec;

    if (value.kind == VALUE_NULL)
        return (struct cell){.kind = CELL_NULL};
    builder->text.len = 0;
    codec_json_to_text(codec, value, false, &builder->text);

    struct span text = arena_copy(&builder->arena, buf_get_span(&builder->text));
    return (struct cell){text.data, (uint32_t)text.len, CELL_TEXT};
}

bool row_builder_write_line(struct row_builder *builder, const struct writer_table *table,
                            const struct change_source *source, const struct captured_row *row,
                            struct buf *out, struct error *err)
{
    if (!builder->writer && !(builder->writer = writer_new(&(struct writer_options){0}, err)))
        return false;

    return writer_write_row(builder->writer, table, source, row, out, err);
}
