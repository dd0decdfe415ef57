/* Builds a table's replacement in a background task, and swaps the two. */
#include "target/postgres/table_swap.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "target/postgres/deferred_types.h"
#include "target/postgres/dependents.h"
#include "target/postgres/difference.h"
#include "target/postgres/foreign_keys.h"
#include "target/postgres/locks.h"
#include "target/postgres/replacement_sql.h"
#include "target/postgres/suspension.h"
#include "target/postgres/tables.h"
#include "target/postgres/truncate.h"

/* After MAX_CONFLICT_COUNT discarded replacements, the types are changed in place. */
enum { LOCK_RETRY_DELAY_MS = 1000, MAX_CONFLICT_COUNT = 5 };

struct table_swap {
    struct postgres_session *session;
    struct db *db;
    struct bound_table *table;
    const char *staging_name;
    char *replacement_name;  /* qualified */
    const char *replacement; /* the same without its schema */
    struct buf own_columns;  /* the stored columns that only the target has, each after a comma */
    /*
     * Own columns or kept rows are copied from the table, so its writers are blocked from the
     * task's snapshot until the swap.
     */
    bool reads_table;
};

enum swap_outcome {
    SWAP_PENDING,  /* the task is running, or a lock was not granted */
    SWAP_OUTDATED, /* the replacement must be built again */
    SWAP_IMPOSSIBLE,
    SWAP_DONE,
};

static void list_own_columns(const struct bound_table *table, struct buf *names)
{
    const struct target_relation *relation = table->relation;

    for (size_t i = 0; i < relation->definition.column_count; i++) {
        const struct column_definition *definition = &relation->definition.columns[i];
        bool is_own = !definition->is_generated;

        for (size_t k = 0; k < table->schema->column_count; k++)
            is_own &= table->columns[k].attnum != definition->id;
        if (is_own)
            buf_printf(names, ", %s", relation->attributes[i].quoted_name);
    }
}

/* Reads the table's relation again, and sets *is_replaceable. */
static bool check_replaceable(const struct table_swap *swap, bool *is_replaceable,
                              struct error *err)
{
    struct bound_table *table = swap->table;
    struct target_relation *relation = NULL;

    if (!target_catalog_read_relation(swap->session->catalog, table->engine_table->name, 0,
                                      &relation, err))
        return false;
    *is_replaceable = relation && !relation->has_triggers && !table->deferred_key.is_pending &&
                      strcmp(relation->type_signature, table->relation->type_signature) == 0;
    for (size_t i = 0; *is_replaceable && i < relation->definition.column_count; i++)
        *is_replaceable = strcmp(relation->attributes[i].quoted_name,
                                 table->relation->attributes[i].quoted_name) == 0 &&
                          relation->definition.columns[i].is_generated ==
                              table->relation->definition.columns[i].is_generated;
    *is_replaceable &= !swap->reads_table || difference_can_join_by_key(table);
    target_relation_free(relation);
    return !*is_replaceable || replacement_sql_check_table(swap->db, table, is_replaceable, err);
}

/* Appends the condition under which the table's row t has the key of the staged row s. */
static void add_key_condition(const struct bound_table *table, struct buf *sql)
{
    for (size_t k = 0; k < table->schema->key_count; k++) {
        const struct bound_column *column = &table->columns[table->schema->key[k]];

        buf_printf(sql, "%ss.%s %s t.%s", k ? " AND " : "", column->name, column->equality_operator,
                   column->name);
        deferred_types_add_cast(table, column, sql);
    }
}

/* Appends the statements that fill the replacement. New rows get the defaults of `own_columns`. */
static void add_inserts(struct table_swap *swap, struct buf *sql)
{
    const struct bound_table *table = swap->table;

    for (int has_old_row = 0; has_old_row <= (swap->own_columns.len > 0); has_old_row++) {
        const char *own_columns = has_old_row ? buf_get_text(&swap->own_columns) : "";

        buf_printf(sql, "INSERT INTO %s (", swap->replacement_name);
        bound_table_add_column_names(table, "", sql);
        buf_printf(sql, "%s) SELECT ", own_columns);
        bound_table_add_column_names(table, "s.", sql);
        buf_printf(sql, "%s FROM %s s", own_columns, swap->staging_name);
        if (swap->own_columns.len) {
            buf_printf(sql, " %sJOIN ONLY %s t ON ", has_old_row ? "" : "LEFT ", table->name);
            add_key_condition(table, sql);
            if (!has_old_row)
                buf_printf(sql, " WHERE t.ctid IS NULL");
        }
        buf_add_text(sql, "; ");
    }
}

/* Appends the statement that copies the kept rows of former partitions, by assignment casts. */
static void add_kept_rows_insert(struct table_swap *swap, struct buf *sql)
{
    const struct bound_table *table = swap->table;
    struct row_predicate *scope = partitions_build_copy_scope(table->engine_table->state);
    const char *own_columns = buf_get_text(&swap->own_columns);

    if (!scope)
        return;
    buf_printf(sql, "INSERT INTO %s (", swap->replacement_name);
    bound_table_add_column_names(table, "", sql);
    buf_printf(sql, "%s) SELECT ", own_columns);
    bound_table_add_column_names(table, "", sql);
    buf_printf(sql, "%s FROM ONLY %s t WHERE NOT ", own_columns, table->name);
    truncate_add_predicate(table, scope, "t.", sql);
    buf_printf(sql, " AND NOT EXISTS (SELECT FROM %s s WHERE ", swap->staging_name);
    add_key_condition(table, sql);
    buf_add_text(sql, "); ");
    row_predicate_free(scope);
}

/* With row_security off, a policy that would hide rows of the table causes an error instead. */
static char *format_build_script(struct table_swap *swap, const struct db_result *build)
{
    char *alter = deferred_types_format_alter(swap->table, swap->replacement_name);
    struct buf sql = {0};

    buf_printf(&sql, "SET LOCAL row_security = off; %s; %s; ", db_get_text(build, 0, BUILD_CREATE),
               alter);
    add_inserts(swap, &sql);
    add_kept_rows_insert(swap, &sql);
    buf_add_text(&sql, db_get_text(build, 0, BUILD_COMPLETE));
    free(alter);
    return buf_detach(&sql);
}

/* Makes one attempt to run `sql`, which takes locks. After a timeout, the next one is delayed. */
static bool try_lock(const struct table_swap *swap, const char *sql, bool *is_granted,
                     struct error *err)
{
    struct bound_table *table = swap->table;
    bool ok = locks_try_ddl(swap->session->connection, sql, table->engine_table->label,
                            &table->swap_timeout_count, is_granted, err);

    if (!*is_granted)
        table->next_swap_ms = clock_get_monotonic_ms() + LOCK_RETRY_DELAY_MS;
    return ok;
}

/* Blocks the table's writers until the transaction ends, if `reads_table` is set. */
static bool try_block_writers(const struct table_swap *swap, bool *is_granted, struct error *err)
{
    char *sql = mem_format("LOCK ONLY %s IN SHARE MODE", swap->table->name);

    *is_granted = true;

    bool ok = !swap->reads_table || try_lock(swap, sql, is_granted, err);

    free(sql);
    return ok;
}

/* Makes `task` block the writers after this transaction, if `reads_table` is set. */
static bool keep_writers_blocked(const struct table_swap *swap, struct background_task *task,
                                 enum swap_outcome *outcome, struct error *err)
{
    bool is_granted = true;
    bool ok = !swap->reads_table ||
              background_task_block_writers(task, swap->db, swap->table->name, &is_granted, err);

    if (!is_granted)
        *outcome = SWAP_OUTDATED;
    return ok;
}

/* Starts the task that builds the replacement. It may leave *task NULL. */
static bool start_build(struct table_swap *swap, const struct postgres_options *options,
                        struct background_task **task, enum swap_outcome *outcome,
                        struct error *err)
{
    bool is_replaceable;
    bool is_granted;

    if (clock_get_monotonic_ms() < swap->table->next_swap_ms)
        return true;
    if (!check_replaceable(swap, &is_replaceable, err))
        return false;
    if (!is_replaceable || swap->table->swap_conflict_count >= MAX_CONFLICT_COUNT) {
        *outcome = SWAP_IMPOSSIBLE;
        return true;
    }
    if (!try_block_writers(swap, &is_granted, err) || !is_granted)
        return !err->status;

    struct db_result *build =
        replacement_sql_read_build(swap->db, swap->table, swap->replacement, err);
    bool ok = build && background_task_open(swap->session->connection, options, swap->staging_name,
                                            NULL, task, err);

    if (*task)
        background_task_add(*task,
                            (struct fallback_statement){.sql = format_build_script(swap, build)});
    db_result_free(build);
    return ok && (!*task || (keep_writers_blocked(swap, *task, outcome, err) &&
                             background_task_start(*task, err)));
}

/* Records the replacement in the notes, and binds the table to it. */
static bool bind_replacement(const struct table_swap *swap, struct error *err)
{
    struct postgres_session *session = swap->session;
    struct bound_table *table = swap->table;
    struct target_relation *relation = NULL;
    struct table_notes notes;

    target_catalog_clear_cache(session->catalog);
    if (!target_catalog_read_relation(session->catalog, table->engine_table->name, 0, &relation,
                                      err))
        return false;
    table_notes_load(&notes, table->engine_table->state);
    for (size_t i = 0; i < notes.column_count; i++) {
        struct noted_column *noted = &notes.columns[i];
        const struct target_attribute *attribute =
            target_relation_find_by_attnum(table->relation, noted->attnum);

        if (attribute)
            attribute = target_relation_find_by_name(relation, attribute->definition->name);
        noted->attnum = attribute ? attribute->definition->id : NOTED_ATTNUM_OMITTED;
        noted->deferred_type = NULL;
    }
    target_relation_free(table->relation);
    table->relation = relation;
    bound_table_bind(table, &notes);

    bool ok = drift_record_table(session->drift, table->engine_table->state, &notes, relation, err);

    table_notes_release(&notes);
    return ok;
}

/* Swaps the tables, which are locked, unless the table's definition has changed. */
static bool swap_locked_tables(const struct table_swap *swap, enum swap_outcome *outcome,
                               struct error *err)
{
    struct target_connection *connection = swap->session->connection;
    const struct bound_table *table = swap->table;
    const char *label = table->engine_table->label;
    struct db_result *build = replacement_sql_read_build(swap->db, table, swap->replacement, err);
    bool is_replaceable = false;
    bool ok = build && check_replaceable(swap, &is_replaceable, err);
    bool is_current = ok && is_replaceable && db_get_bool(build, 0, BUILD_IS_CURRENT);

    db_result_free(build);
    *outcome = is_current ? SWAP_DONE : SWAP_OUTDATED;
    if (!is_current)
        return ok;

    struct db_result *script = replacement_sql_read_swap(swap->db, table, swap->replacement, err);

    ok = script && dependents_suspend_all(connection, table->schema, table->name, label, err) &&
         foreign_keys_suspend(swap->session, table, err) &&
         suspension_unbind_table(connection, table->relation->oid, err) &&
         locks_run_ddl(connection, db_get_text(script, 0, 0), label, err);
    db_result_free(script);
    return ok;
}

/* Makes one attempt to lock and swap the tables. Between attempts, the stream goes on. */
static bool try_swap(const struct table_swap *swap, struct background_task *task,
                     enum swap_outcome *outcome, struct error *err)
{
    struct target_connection *connection = swap->session->connection;
    bool is_granted = false;

    if (clock_get_monotonic_ms() < swap->table->next_swap_ms)
        return true;
    /* The task's lock would conflict with the exclusive one, so this transaction takes it over. */
    if (!try_block_writers(swap, &is_granted, err) || !is_granted ||
        (swap->reads_table && !background_task_unblock_writers(task, err)))
        return !err->status;

    struct db_result *build =
        replacement_sql_read_build(swap->db, swap->table, swap->replacement, err);

    if (!build)
        return false;
    connection_begin_savepoint(connection);
    if (try_lock(swap, db_get_text(build, 0, BUILD_LOCK), &is_granted, err) && is_granted)
        swap_locked_tables(swap, outcome, err);
    db_result_free(build);
    return connection_end_savepoint(connection, err) &&
           (is_granted || keep_writers_blocked(swap, task, outcome, err));
}

static bool poll_build(const struct table_swap *swap, struct background_task *task,
                       enum swap_outcome *outcome, struct error *err)
{
    enum task_status status;

    if (!background_task_poll(task, swap->db, &status, err))
        return false;
    if (status == TASK_BLOCKING)
        *outcome = SWAP_OUTDATED;
    return status != TASK_COMMITTED || try_swap(swap, task, outcome, err);
}

/* Makes the deferred changes of type in place, as a snapshot that is not chunked does. */
static bool retype_in_place(const struct table_swap *swap, struct error *err)
{
    struct target_table *table = swap->table->engine_table;
    struct table_transition transition = {
        .old_schema = table->schema, .old_name = table->name, .is_replacing = true};
    char *drop = mem_format("DROP TABLE IF EXISTS %s", swap->replacement_name);

    log_notice("table %s cannot be swapped, so its column types are changed in place%s%s",
               table->label, err->status ? ": " : "", err->status ? err->message : "");
    error_clear(err);
    target_catalog_clear_cache(swap->session->catalog);

    bool ok = locks_run_ddl(swap->session->connection, drop, swap->replacement_name, err) &&
              tables_open(swap->session, table, &transition, err);

    free(drop);
    return ok;
}

bool table_swap_finish(struct postgres_session *session, const struct postgres_options *options,
                       struct bound_table *table, const char *staging_name,
                       struct background_task **task, bool *is_done, struct error *err)
{
    struct table_swap swap = {.session = session,
                              .db = session->connection->db,
                              .table = table,
                              .staging_name = staging_name,
                              .replacement_name =
                                  mem_format("%s" REPLACEMENT_SUFFIX, staging_name)};
    enum swap_outcome outcome = SWAP_PENDING;

    swap.replacement = strchr(swap.replacement_name, '.') + 1;
    list_own_columns(table, &swap.own_columns);
    /* It must not change while the task runs, as the presence of kept rows can. */
    swap.reads_table =
        swap.own_columns.len ||
        (table->schema->key_count && table_schema_is_partitioned(table->engine_table->schema));

    bool has_task = *task != NULL;
    bool ok = has_task ? poll_build(&swap, *task, &outcome, err)
                       : start_build(&swap, options, task, &outcome, err);

    if (has_task && error_is_rejection(err))
        outcome = SWAP_IMPOSSIBLE;
    if (*task && (outcome == SWAP_OUTDATED || outcome == SWAP_IMPOSSIBLE)) {
        background_task_free(*task);
        *task = NULL;
    }
    if (outcome != SWAP_PENDING)
        table->swap_conflict_count = outcome == SWAP_OUTDATED ? table->swap_conflict_count + 1 : 0;
    if (outcome == SWAP_IMPOSSIBLE)
        ok = retype_in_place(&swap, err);
    else if (ok && outcome == SWAP_OUTDATED)
        log_notice("another session changes table %s on the target; building its replacement again",
                   table->engine_table->label);
    else if (ok && outcome == SWAP_DONE)
        ok = suspension_restore_after_ddl(session->connection, err) && bind_replacement(&swap, err);
    *is_done = outcome == SWAP_DONE;
    buf_release(&swap.own_columns);
    free(swap.replacement_name);
    return ok;
}
