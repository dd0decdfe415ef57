/* Defines an SQL function whose arguments are pairs of a column's index and its value. */
#include "target/sqlite/predicate_function.h"

#include <stdlib.h>

#include "types/text.h"

/* Returns `argument` as a JSON null or string, which is allocated in `arena`. */
static struct value convert_argument(sqlite3_value *argument, struct arena *arena)
{
    if (sqlite3_value_type(argument) == SQLITE_NULL)
        return NULL_VALUE;

    struct span text = {.data = (const char *)sqlite3_value_text(argument)};
    struct buf quoted = {0};

    text.len = (size_t)sqlite3_value_bytes(argument);
    text_quote(&quoted, text.len ? text : span_from_text(""));

    struct span json = arena_copy(arena, buf_get_span(&quoted));

    buf_release(&quoted);
    return (struct value){json.data, (uint32_t)json.len, VALUE_STRING, json.len != text.len + 2};
}

/* The function's user data. */
struct predicate_call {
    const struct row_predicate *predicate;
    struct value *row;
    struct arena arena;
};

static void evaluate_predicate(sqlite3_context *context, int argument_count,
                               sqlite3_value **arguments)
{
    struct predicate_call *call = sqlite3_user_data(context);

    arena_reset(&call->arena);
    for (int i = 0; i + 1 < argument_count; i += 2)
        call->row[sqlite3_value_int(arguments[i])] =
            convert_argument(arguments[i + 1], &call->arena);
    sqlite3_result_int(context, row_predicate_matches(call->predicate, call->row));
}

static void free_call(void *user_data)
{
    struct predicate_call *call = user_data;

    arena_release(&call->arena);
    free(call->row);
    free(call);
}

bool sqlite_add_predicate(struct sqlite_target *sqlite, const char *name,
                          const struct row_predicate *predicate, const char *prefix,
                          struct buf *sql, struct error *err)
{
    if (!predicate) {
        buf_add_text(sql, "true");
        return true;
    }

    const struct table_schema *schema = predicate->schema;
    struct predicate_call *call = mem_alloc_zeroed(1, sizeof *call);
    const char *separator = "";

    call->predicate = predicate;
    call->row = mem_alloc_zeroed(schema->column_count, sizeof *call->row);
    buf_printf(sql, "%s(", name);
    for (size_t i = 0; i < schema->column_count; i++) {
        if (!row_predicate_uses_column(predicate, i))
            continue;
        buf_printf(sql, "%s%zu, %s", separator, i, prefix);
        buf_add_identifier(sql, schema->columns[i].name);
        separator = ", ";
    }
    buf_add_char(sql, ')');
    return sqlite3_create_function_v2(sqlite->db.handle, name, -1, SQLITE_UTF8 | SQLITE_DIRECTONLY,
                                      call, evaluate_predicate, NULL, NULL,
                                      free_call) == SQLITE_OK ||
           database_fail(&sqlite->db, err);
}
