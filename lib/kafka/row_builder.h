/* Builds change lines from JSON values, for changes whose line cannot be copied. */
#ifndef PGCDC_KAFKA_ROW_BUILDER_H
#define PGCDC_KAFKA_ROW_BUILDER_H

#include "base/arena.h"
#include "format/writer.h"

/* Starts zeroed. */
struct row_builder {
    struct writer *writer;
    struct arena arena; /* has the cells and their text */
    struct buf text;
};

/* Frees the writer and the buffers. */
void row_builder_release(struct row_builder *builder);
/* Invalidates all rows and cells, and keeps their memory for reuse. */
void row_builder_reset(struct row_builder *builder);
/* Returns a row of `schema` in which every cell has this kind. */
struct cell *row_builder_new_row(struct row_builder *builder, const struct table_schema *schema,
                                 enum cell_kind kind);
/* Converts `value`, which must not be absent, to a cell in PostgreSQL's text format. */
struct cell row_builder_convert_value(struct row_builder *builder, const struct column *column,
                                      struct value value);
/* Appends the change line of `row`, with its newline. */
bool row_builder_write_line(struct row_builder *builder, const struct writer_table *table,
                            const struct change_source *source, const struct captured_row *row,
                            struct buf *out, struct error *err);

#endif
