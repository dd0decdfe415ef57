/* Guesses the type of each column from one JSON value. */
#include "apply/schema_inference.h"

#include <stdlib.h>

#include "base/arena.h"
#include "types/type_oid.h"

struct inferred_columns {
    struct column *items;
    size_t count;
    size_t capacity;
};

/* Returns the text of the JSON string `value` as a C string in `arena`. */
static const char *copy_value_text(struct value value, struct arena *arena)
{
    struct buf scratch = {0};
    struct span text = value_text(value, &scratch);
    char *copy = arena_alloc(arena, text.len + 1);

    if (text.len)
        memcpy(copy, text.data, text.len);
    copy[text.len] = '\0';
    buf_release(&scratch);
    return copy;
}

/* Returns a column of the widest type that can produce a value of this kind. */
static struct column guess_column_type(struct value value, bool is_key)
{
    if (value.kind == VALUE_ARRAY || value.kind == VALUE_OBJECT)
        return (struct column){.type = "jsonb", .base_oid = OID_JSONB, .embedded = true};
    if (value.kind == VALUE_NUMBER && is_key && !memchr(value.data, '.', value.len))
        return (struct column){.type = "bigint", .base_oid = OID_INT8};
    if (value.kind == VALUE_NUMBER)
        return (struct column){.type = "numeric", .base_oid = OID_NUMERIC};
    if (value.kind == VALUE_BOOL)
        return (struct column){.type = "boolean", .base_oid = OID_BOOL};
    return (struct column){.type = "text", .base_oid = OID_TEXT};
}

static bool has_column_named(const struct inferred_columns *columns, const char *name)
{
    for (size_t i = 0; i < columns->count; i++)
        if (strcmp(columns->items[i].name, name) == 0)
            return true;
    return false;
}

/* Appends the new columns in `row`, which is an object of values or an array of column names. */
static void append_new_columns(struct inferred_columns *columns, const struct fields *row,
                               struct text_list key_names, struct arena *arena)
{
    for (size_t i = 0; i < row->count; i++) {
        const struct field *field = &row->items[i];
        const char *name =
            copy_value_text(field->name.kind == VALUE_ABSENT ? field->value : field->name, arena);

        if (has_column_named(columns, name))
            continue;

        struct column column = guess_column_type(field->value, text_list_contains(key_names, name));
        column.name = name;
        column.typmod = -1;
        columns->items =
            mem_grow(columns->items, &columns->capacity, columns->count + 1, sizeof column);
        columns->items[columns->count++] = column;
    }
}

struct table_schema *schema_infer_from_change(const struct table_schema *previous,
                                              const struct change *scanned, struct error *err)
{
    struct arena arena = {0};
    struct inferred_columns columns = {0};
    struct text_list key_names = {mem_alloc_zeroed(scanned->key.count, sizeof(const char *)),
                                  scanned->key.count};

    if (previous) {
        columns.items = table_schema_copy_columns(previous, 0);
        columns.count = columns.capacity = previous->column_count;
    }
    for (size_t k = 0; k < key_names.count; k++)
        key_names.items[k] = copy_value_text(scanned->key.items[k].name, &arena);
    append_new_columns(&columns, &scanned->after, key_names, &arena);
    append_new_columns(&columns, &scanned->key, key_names, &arena);
    append_new_columns(&columns, &scanned->before, key_names, &arena);
    append_new_columns(&columns, &scanned->unchanged, key_names, &arena);

    const struct table_schema draft = {
        .nspname = copy_value_text(scanned->schema, &arena),
        .relname = copy_value_text(scanned->table, &arena),
        .key_names = key_names,
        .columns = columns.items,
        .column_count = columns.count,
        .is_inferred = true,
    };
    struct table_schema *schema = table_schema_new(&draft, err);

    free(columns.items);
    free(key_names.items);
    arena_release(&arena);
    return schema;
}
