#include "capture/table_reader.h"

#include <stdlib.h>

#include "base/map.h"
#include "pg/copy.h"

struct table_reader {
    struct table_schema *schema;
    uint8_t *cell_kinds; /* the enum cell_kind of each column */
    bool is_partitioned;
    struct map partition_names; /* from a leaf's oid to SCHEMA.TABLE */
    struct arena arena;
};

/* The state of one running COPY. */
struct copy_parser {
    const struct table_reader *reader;
    enum table_reader_columns columns;
    table_row_fn *handle_row;
    void *context;
    struct cell *cells;
};

/* An array of a domain may contain another array level, which only the text format shows. */
static bool can_read_binary(const struct column *column, const struct writer *writer)
{
    return writer_accepts_binary(writer, column->codec) &&
           (!column->is_array || strcmp(column->type, column->base) == 0);
}

static void add_partition_name(struct table_reader *reader, const struct table_storage *leaf)
{
    size_t size = strlen(leaf->nspname) + strlen(leaf->relname) + sizeof ".";
    char *name = arena_alloc(&reader->arena, size);

    snprintf(name, size, "%s.%s", leaf->nspname, leaf->relname);
    *map_put(&reader->partition_names, MAP_KEY(leaf->oid)) = name;
}

struct table_reader *table_reader_new(const struct table_schema *table, const struct writer *writer)
{
    struct table_reader *reader = mem_alloc_zeroed(1, sizeof *reader);

    reader->schema = table_schema_ref(table);
    reader->is_partitioned = table_schema_is_partitioned(table);
    reader->cell_kinds = mem_alloc_zeroed(table->column_count, sizeof *reader->cell_kinds);
    for (size_t i = 0; i < table->column_count; i++)
        reader->cell_kinds[i] =
            can_read_binary(&table->columns[i], writer) ? CELL_BINARY : CELL_TEXT;
    for (size_t i = 0; reader->is_partitioned && i < table->catalog->storage_count; i++)
        add_partition_name(reader, &table->catalog->storage[i]);
    return reader;
}

void table_reader_free(struct table_reader *reader)
{
    if (!reader)
        return;
    table_schema_unref(reader->schema);
    free(reader->cell_kinds);
    map_release(&reader->partition_names);
    arena_release(&reader->arena);
    free(reader);
}

/* concat() calls the type's output function, which a cast to text does not always do. */
static void add_select_item(const struct table_reader *reader, size_t column_index, bool is_first,
                            struct buf *sql)
{
    const char *name = reader->schema->columns[column_index].name;

    buf_add_text(sql, is_first ? " " : ", ");
    if (reader->cell_kinds[column_index] == CELL_BINARY) {
        buf_add_identifier(sql, name);
        return;
    }
    buf_add_text(sql, "CASE pg_catalog.num_nulls(");
    buf_add_identifier(sql, name);
    buf_add_text(sql, ") WHEN 0 THEN pg_catalog.concat(");
    buf_add_identifier(sql, name);
    buf_add_text(sql, ") END");
}

void table_reader_add_select(const struct table_reader *reader, enum table_reader_columns columns,
                             struct buf *sql)
{
    const struct table_schema *schema = reader->schema;

    buf_add_text(sql, "SELECT");
    if (columns == READ_KEY_COLUMNS) {
        for (size_t i = 0; i < schema->key_count; i++)
            add_select_item(reader, schema->key[i], i == 0, sql);
        return;
    }
    if (reader->is_partitioned)
        buf_add_text(sql, " tableoid");
    for (size_t i = 0; i < schema->column_count; i++)
        add_select_item(reader, i, i == 0 && !reader->is_partitioned, sql);
}

void table_reader_begin_query(const struct table_reader *reader, enum table_reader_columns columns,
                              struct buf *sql)
{
    buf_add_text(sql, "COPY (");
    table_reader_add_select(reader, columns, sql);
}

/* Fills `cells` and *partition. Returns false if the tuple is malformed. */
static inline bool parse_tuple(const struct table_reader *reader, bool keys_only, struct span tuple,
                               struct cell *cells, const char **partition)
{
    const struct table_schema *schema = reader->schema;
    size_t field_count = keys_only ? schema->key_count : schema->column_count;
    const char *next = tuple.data;
    const char *end = tuple.data + tuple.len;
    struct span field;

    *partition = NULL;
    if (reader->is_partitioned && !keys_only) {
        if (!db_copy_parse_field(&next, end, &field) || field.len != sizeof(uint32_t))
            return false;

        uint32_t oid = load_be32(field.data);

        *partition = map_get(&reader->partition_names, MAP_KEY(oid));
    }
    for (size_t field_index = 0; field_index < field_count; field_index++) {
        size_t i = keys_only ? schema->key[field_index] : field_index;

        if (!db_copy_parse_field(&next, end, &field))
            return false;
        cells[i] = (struct cell){field.data, (uint32_t)field.len,
                                 field.data ? reader->cell_kinds[i] : CELL_NULL};
    }
    return next == end;
}

bool table_reader_parse_row(const struct table_reader *reader, enum table_reader_columns columns,
                            struct span tuple, struct cell *cells, const char **partition,
                            struct error *err)
{
    return parse_tuple(reader, columns == READ_KEY_COLUMNS, tuple, cells, partition) ||
           error_set(err, STATUS_PERMANENT, "the server sent a malformed row of table %s",
                     reader->schema->label);
}

static bool handle_tuple(void *context, char *data, size_t len, struct error *err)
{
    struct copy_parser *parser = context;
    const char *partition;

    return table_reader_parse_row(parser->reader, parser->columns, (struct span){data, len},
                                  parser->cells, &partition, err) &&
           parser->handle_row(parser->context, parser->cells, partition, err);
}

bool table_reader_run_query(const struct table_reader *reader, enum table_reader_columns columns,
                            struct db *db, struct buf *sql, table_row_fn *handle_row, void *context,
                            struct error *err)
{
    struct copy_parser parser = {
        .reader = reader,
        .columns = columns,
        .handle_row = handle_row,
        .context = context,
        .cells = mem_alloc_zeroed(reader->schema->column_count, sizeof(struct cell)),
    };

    buf_add_text(sql, ") TO STDOUT (FORMAT binary)");

    bool ok = db_execute(db, buf_get_text(sql), DB_NO_ARGS, err) &&
              db_copy_read_tuples(db, handle_tuple, &parser, err);

    sql->len = 0;
    free(parser.cells);
    if (!ok && err->sqlstate[0])
        error_prefix(err, "could not read table %s", reader->schema->label);
    return ok;
}
