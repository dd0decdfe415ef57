#include "target/delta/table.h"

#include <ctype.h>
#include <stdlib.h>

#include "apply/guard_errors.h"
#include "target/delta/merge.h"

/* Readers give a meaning to "%", "=", and a leading "_" or ".", so the escape character is "~". */
static void add_escaped_name(struct buf *out, const char *name)
{
    for (const char *p = name; *p; p++) {
        unsigned char c = (unsigned char)*p;

        if (isalnum(c) || c == '-' || (c == '_' && p > name))
            buf_add_char(out, *p);
        else
            buf_printf(out, "~%02X", c);
    }
}

char *delta_format_table_directory(struct table_name name)
{
    struct buf key = {0};

    add_escaped_name(&key, name.nspname);
    buf_add_char(&key, '/');
    add_escaped_name(&key, name.relname);
    return buf_detach(&key);
}

struct delta_table *delta_table_new(struct object_store *store, const char *directory)
{
    struct delta_table *table = mem_alloc_zeroed(1, sizeof *table);

    delta_log_init(&table->log, store, directory);
    table->data = (struct data_directory){store, .key = table->log.table_directory};
    return table;
}

void delta_table_free(struct delta_table *table)
{
    delta_log_release(&table->log);
    data_file_list_release(&table->data.uncommitted_files);
    table_version_release(&table->working);
    table_version_release(&table->savepoint);
    buf_release(&table->journal);
    free(table->is_match_column);
    free(table->source_label);
    free(table);
}

bool delta_table_load(struct delta_table *table, struct error *err)
{
    if (table->is_loaded)
        return true;
    table->is_loaded = delta_log_load(&table->log, &table->working, err);
    table->has_staged_copy = table->working.is_staged;
    return table->is_loaded;
}

static bool refuse_missing_row(const struct delta_table *table, struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "table %s lacks a row whose update omits its unchanged columns", table->source_label);
    return guard_error_add_copy_hint(NULL, table->source_label, ".", err);
}

/* Merges the first `length` bytes of the journal, and removes them. After a failure, neither the
 * journal nor the working version has changed. */
static bool merge_journal(struct delta_table *table, size_t length, struct error *err)
{
    struct table_version merged = table_version_copy(&table->working);
    struct merge_request request = {&table->data,
                                    &merged,
                                    {table->journal.data, length},
                                    .is_match_column = table->is_match_column};

    if (!delta_merge_operations(&request, err) ||
        (request.lacks_row && !refuse_missing_row(table, err))) {
        table_version_release(&merged);
        return false;
    }
    table_version_release(&table->working);
    table->working = merged;
    table->is_ambiguous |= request.is_ambiguous;
    buf_remove_prefix(&table->journal, length);
    table->committed_length = 0;
    return true;
}

static bool create_savepoint(struct delta_table *table, struct error *err)
{
    if (table->has_savepoint)
        return true;
    if (table->committed_length && !merge_journal(table, table->committed_length, err))
        return false;
    table->savepoint = table_version_copy(&table->working);
    table->has_savepoint = table->is_modified = true;
    return true;
}

static void release_journal(struct delta_table *table)
{
    buf_release(&table->journal);
    table->journal_memory = 0;
    free(table->is_match_column);
    table->is_match_column = NULL;
}

bool delta_table_flush(struct delta_table *table, struct error *err)
{
    if (!create_savepoint(table, err) ||
        (table->journal.len && !merge_journal(table, table->journal.len, err)))
        return false;
    release_journal(table);
    return true;
}

bool delta_table_clear(struct delta_table *table, struct error *err)
{
    if (!create_savepoint(table, err))
        return false;
    release_journal(table);
    data_file_list_release(&table->working.files);
    return true;
}

void delta_table_commit(struct delta_table *table)
{
    table->committed_length = table->journal.len;
    table_version_release(&table->savepoint);
    table->has_savepoint = false;
}

void delta_table_rollback(struct delta_table *table)
{
    table->journal.len = table->committed_length;
    if (!table->journal.len)
        release_journal(table);
    table->is_ambiguous = table->is_replacing = false;
    if (!table->has_savepoint)
        return;
    table_version_release(&table->working);
    table->working = table->savepoint;
    table->savepoint = (struct table_version){0};
    table->has_savepoint = false;
}
