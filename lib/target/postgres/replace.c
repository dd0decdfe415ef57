/*
 * Replaces the rows of a table with those of a snapshot.
 *
 * An empty table is loaded directly. For any other, the rows go to a temporary staging table, and
 * only the difference is written. So readers are never blocked, and see either the old rows or the
 * new.
 */
#include "target/postgres/replace.h"

#include <stdlib.h>

#include "target/postgres/constraint_migration.h"
#include "target/postgres/deferred_key.h"
#include "target/postgres/difference.h"
#include "target/postgres/tables.h"

/* A temporary table. Each holds locks until the transaction ends, so they are reused. */
struct staging_table {
    struct staging_table *next;
    char *name;
    char *declarations;        /* of its columns */
    struct bound_table *owner; /* the table whose snapshot it holds; NULL if it is free */
    bool is_complete;
};

struct table_replacer {
    struct postgres_session *session;
    struct target_connection *connection; /* of `session` */
    struct staging_table *staging_tables; /* a list of those that the transaction has created */
    size_t staging_table_count;
};

struct table_replacer *table_replacer_new(struct postgres_session *session)
{
    struct table_replacer *replacer = mem_alloc_zeroed(1, sizeof *replacer);

    *replacer = (struct table_replacer){.session = session, .connection = session->connection};
    return replacer;
}

static bool acquire_staging_table(struct table_replacer *replacer, struct bound_table *table,
                                  struct error *err)
{
    char *columns = difference_format_staging_columns(table);
    struct staging_table *staging = replacer->staging_tables;
    char *sql;

    while (staging && (staging->owner || strcmp(staging->declarations, columns) != 0))
        staging = staging->next;
    if (staging) {
        free(columns);
        sql = mem_format("TRUNCATE %s", staging->name);
    } else {
        staging = mem_alloc_zeroed(1, sizeof *staging);
        *staging = (struct staging_table){
            .next = replacer->staging_tables,
            .name = mem_format("pg_temp.pgcdc_stage_%zu", ++replacer->staging_table_count),
            .declarations = columns};
        replacer->staging_tables = staging;
        sql = mem_format("CREATE TABLE %s (%s) ON COMMIT DROP", staging->name, columns);
    }
    staging->owner = table;
    staging->is_complete = false;
    table->staging_table = staging;
    table->load_destination = staging->name;

    bool ok = db_execute(replacer->connection->db, sql, DB_NO_ARGS, err);
    free(sql);
    return ok;
}

bool table_replacer_begin(struct table_replacer *replacer, struct bound_table *table,
                          struct error *err)
{
    bool is_empty;

    if ((table->staging_table && !table_replacer_flush(replacer, err)) ||
        !tables_check_empty(replacer->connection->db, table->only, table->name, &is_empty, err))
        return false;
    if (!is_empty || table->has_triggers)
        return acquire_staging_table(replacer, table, err) ||
               error_context(err, "could not stage table %s", table->engine_table->label);
    /* Without a unique key, no row can be rejected or needs a lookup. */
    if (!table->has_unique_key)
        table->load_destination = table->name;
    return true;
}

/* Calls constraints_suspend_violated() for the tables that write_differences() has written. */
static bool suspend_violated_constraints(struct table_replacer *replacer,
                                         const struct staging_table *only, struct error *err)
{
    for (const struct staging_table *staging = replacer->staging_tables; staging;
         staging = staging->next)
        if ((only ? staging == only : staging->owner && staging->is_complete) &&
            constraints_suspend_violated(replacer->connection, staging->owner, NULL, err))
            return true;
    return false;
}

/* Writes the differences of the staging table `only`; if that is NULL, of every complete one. */
static bool write_differences(struct table_replacer *replacer, const struct staging_table *only,
                              bool uses_update, struct error *err)
{
    struct buf sql = {0};
    size_t number = 0;
    bool ok = true;

    for (const struct staging_table *staging = replacer->staging_tables; staging;
         staging = staging->next)
        if (only ? staging == only : staging->owner && staging->is_complete)
            difference_add_ctes(staging->owner, staging->name, number++, uses_update, &sql);
    if (number) {
        buf_add_text(&sql, " SELECT");
        connection_allow_scans(replacer->connection, true);
        do
            ok = connection_run_in_savepoint(replacer->connection, buf_get_text(&sql), err);
        while (!ok && !(uses_update && only && error_has_sqlstate(err, "23P01")) &&
               suspend_violated_constraints(replacer, only, err));
        connection_allow_scans(replacer->connection, false);
    }
    buf_release(&sql);
    return ok;
}

/* Makes a staging table available for reuse, once its rows have been written. */
static bool release_staging_table(struct table_replacer *replacer, struct staging_table *staging,
                                  struct error *err)
{
    struct bound_table *table = staging->owner;

    table->staging_table = NULL;
    staging->owner = NULL;
    return deferred_key_build(replacer->session, table, err);
}

bool table_replacer_end(struct table_replacer *replacer, struct bound_table *table,
                        struct error *err)
{
    table->load_destination = NULL;
    if (!table->staging_table)
        return deferred_key_build(replacer->session, table, err);
    if (table->has_triggers) {
        table->staging_table->is_complete = true;
        return true;
    }

    bool ok = write_differences(replacer, table->staging_table, true, err);
    if (difference_needs_reinsert(err)) {
        error_clear(err);
        ok = write_differences(replacer, table->staging_table, false, err);
    }
    return ok ? release_staging_table(replacer, table->staging_table, err)
              : error_context(err, "could not replace the rows of table %s",
                              table->engine_table->label);
}

bool table_replacer_flush(struct table_replacer *replacer, struct error *err)
{
    if (!write_differences(replacer, NULL, true, err)) {
        if (error_has_sqlstate(err, "23503"))
            error_hint(err, "Turn foreign keys off for this role, by GRANT SET ON PARAMETER "
                            "session_replication_role, or copy the tables together with "
                            "pgcdc-snapshot.");
        return error_context(err, "could not replace rows with a snapshot's");
    }
    for (struct staging_table *staging = replacer->staging_tables; staging; staging = staging->next)
        if (staging->owner && staging->is_complete &&
            !release_staging_table(replacer, staging, err))
            return false;
    return true;
}

void table_replacer_abandon_table(struct bound_table *table)
{
    if (table->staging_table)
        table->staging_table->owner = NULL;
}

void table_replacer_end_transaction(struct table_replacer *replacer)
{
    for (struct staging_table *staging = replacer->staging_tables, *next; staging; staging = next) {
        next = staging->next;
        if (staging->owner)
            staging->owner->staging_table = NULL;
        free(staging->name);
        free(staging->declarations);
        free(staging);
    }
    replacer->staging_tables = NULL;
    replacer->staging_table_count = 0;
}

void table_replacer_free(struct table_replacer *replacer)
{
    table_replacer_end_transaction(replacer);
    free(replacer);
}
