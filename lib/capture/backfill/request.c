#include "capture/backfill/request.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "capture/table_query.h"

struct requested_table *backfill_request_add_table(struct backfill_request *request,
                                                   const char *nspname, const char *relname,
                                                   enum backfill_method method)
{
    request->tables = mem_grow(request->tables, &request->table_capacity, request->table_count + 1,
                               sizeof *request->tables);

    struct requested_table *table = &request->tables[request->table_count++];

    *table =
        (struct requested_table){mem_copy_text(nspname), mem_copy_text(relname), .method = method};
    return table;
}

void backfill_request_release(struct backfill_request *request)
{
    for (size_t i = 0; i < request->table_count; i++) {
        free(request->tables[i].nspname);
        free(request->tables[i].relname);
        key_list_release(&request->tables[i].keys);
    }
    free(request->tables);
    free(request->slot);
    free(request->id);
    *request = (struct backfill_request){0};
}

bool backfill_require_key(const struct table_schema *table, const char *slot, struct error *err)
{
    if (table_query_require_key(table, "incrementally backfill", err))
        return true;

    struct buf shell_word = {0};

    buf_add_shell_word(&shell_word, table->label);
    error_hint(err,
               "Copy it with a snapshot: run the pipeline's command, with every filter in it, with "
               "pgcdc-snapshot -S %s -t %s in place of pgcdc-stream.",
               slot, buf_get_text(&shell_word));
    buf_release(&shell_word);
    return false;
}

bool backfill_set_unpublished_error(const char *nspname, const char *relname, struct error *err)
{
    char *label = identifier_format_qualified(nspname, relname);

    error_set(err, STATUS_PERMANENT, "table %s is not among the stream's tables", label);
    snprintf(err->sqlstate, sizeof err->sqlstate, "42P01");
    free(label);
    return false;
}
