#include "capture/backfill/signal_table.h"

#include <regex.h>
#include <stdlib.h>

#include "base/log.h"

/* Debezium identifies the columns of its signal table by position. */
enum { SIGNAL_ID, SIGNAL_TYPE, SIGNAL_DATA, SIGNAL_COLUMN_COUNT };

bool signal_table_resolve(const struct catalog *catalog, const char *name, uint32_t *oid,
                          struct error *err)
{
    /* The signal table need not match the stream's selection. */
    struct catalog unrestricted = {catalog->db, .publication = catalog->publication};
    struct catalog_snapshot published = {0};
    struct buf sql = {0};

    buf_add_text(&sql, "SET LOCAL search_path TO DEFAULT; SELECT pg_catalog.to_regclass(");
    db_add_literal(&sql, name);
    buf_add_text(&sql, ")::pg_catalog.oid");

    struct db_result *result = db_query_row(catalog->db, buf_get_text(&sql), DB_NO_ARGS, err);
    bool ok = result && catalog_list_tables(&unrestricted, &published, err);

    *oid = ok ? db_get_oid(result, 0, 0) : 0;
    if (ok && !catalog_snapshot_find_identity(&published, *oid)) {
        error_set(err, STATUS_LOCAL, "signal table \"%s\" %s", name,
                  *oid ? "is not published" : "does not exist");
        ok = error_hint(err, "It needs the text columns id, type and data, and pgcdc-slot add.");
    }
    catalog_snapshot_release(&published);
    catalog_release(&unrestricted);
    db_result_free(result);
    buf_release(&sql);
    return ok;
}

/* Returns "{}" for null. The binary format of jsonb is a version byte followed by its text. */
static struct span get_column_text(const struct pgoutput_tuple *row, size_t index)
{
    const struct pgoutput_datum *datum = &row->items[index];

    if (datum->kind == DATUM_NULL)
        return span_from_text("{}");
    if (datum->kind == DATUM_BINARY && datum->len && datum->data[0] == 1)
        return (struct span){datum->data + 1, datum->len - 1};
    return (struct span){datum->data, datum->len};
}

static bool is_stop_signal(const struct pgoutput_tuple *row)
{
    return span_equals_text(get_column_text(row, SIGNAL_TYPE), "stop-snapshot");
}

bool signal_table_is_snapshot_signal(const struct pgoutput_tuple *row)
{
    if (row->count < SIGNAL_COLUMN_COUNT)
        return false;

    struct span type = get_column_text(row, SIGNAL_TYPE);

    if (is_stop_signal(row) || span_equals_text(type, "execute-snapshot"))
        return true;
    log_verbose("ignoring a signal of type \"%.*s\"", SPAN_ARGS(type));
    return false;
}

/* The id includes `commit_lsn`, because an operator may delete a signal and reuse its id. */
static char *format_request_id(struct span signal_id, lsn_t commit_lsn)
{
    if (signal_id.len > BACKFILL_MAX_ID_LENGTH)
        signal_id.len = BACKFILL_MAX_ID_LENGTH;

    char *id = mem_format("\"%.*s\" at " LSN_FORMAT, SPAN_ARGS(signal_id), LSN_ARGS(commit_lsn));

    for (char *c = id; *c; c++)
        if (*c & 0x80)
            *c = '?';
    return id;
}

bool signal_table_parse_row(const struct pgoutput_tuple *row, lsn_t commit_lsn,
                            struct signal_data *data, struct backfill_request *request)
{
    const char *reason = NULL;

    request->id = format_request_id(get_column_text(row, SIGNAL_ID), commit_lsn);
    request->action = is_stop_signal(row) ? BACKFILL_CANCEL : BACKFILL_START;
    if (!signal_json_decode(get_column_text(row, SIGNAL_DATA), data))
        reason = "its data is not JSON";
    else if (request->action == BACKFILL_START && !data->collection_count)
        reason = "its data is not JSON with data-collections";
    else if (data->has_condition)
        reason = "a signal may not carry SQL; use pgcdc-snapshot --where";
    if (reason)
        log_warning("cannot execute signal %s: %s", request->id, reason);
    return !reason;
}

/*
 * Adds the tables that match `collection` and are not yet marked in `is_added`. A collection is a
 * regular expression for SCHEMA.TABLE, or a literal name if it has double quotes. Returns true if
 * any table matches.
 */
static bool match_collection(const char *collection, struct table_identity_list tables,
                             bool *is_added, struct backfill_request *request)
{
    char *anchored = mem_format("^(%s)$", collection);
    regex_t regex;
    bool is_regex = !strchr(collection, '"') && regcomp(&regex, anchored, REG_EXTENDED) == 0;
    struct buf unquoted = {0};
    bool has_match = false;

    for (const char *c = collection; *c; c++)
        if (*c != '"')
            buf_add_char(&unquoted, *c);
    for (size_t i = 0; i < tables.count; i++) {
        const struct table_identity *table = &tables.items[i];
        char *name = mem_format("%s.%s", table->nspname, table->relname);

        if (span_equals_text(buf_get_span(&unquoted), name) ||
            (is_regex && regexec(&regex, name, 0, NULL, 0) == 0)) {
            if (!is_added[i])
                backfill_request_add_table(request, table->nspname, table->relname,
                                           BACKFILL_ALL_ROWS);
            is_added[i] = has_match = true;
        }
        free(name);
    }
    if (is_regex)
        regfree(&regex);
    buf_release(&unquoted);
    free(anchored);
    return has_match;
}

void signal_table_match_collections(const struct signal_data *data,
                                    struct table_identity_list tables,
                                    struct backfill_request *request)
{
    bool *is_added = mem_alloc_zeroed(tables.count, sizeof *is_added);

    request->has_table_list = data->collection_count > 0;
    for (size_t i = 0; i < data->collection_count; i++) {
        const char *collection = data->collections[i];

        if (collection && !match_collection(collection, tables, is_added, request))
            log_warning("signal %s: no table of the stream matches \"%s\"", request->id,
                        collection);
    }
    free(is_added);
}
