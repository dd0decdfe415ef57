/*
 * Writes batches, and retries them in safer write modes.
 *
 * At first a table's changes are compacted, and sent as if the target were identical to the source.
 * After a wrong row count or a violated constraint, they are rolled back to a savepoint. The next
 * attempt looks up the keys, or keeps the source's order, or both. A group that still fails is
 * bisected until one change is left to report.
 */
#include "target/postgres/write.h"

#include <stdlib.h>

#include "apply/dead_letter_file.h"
#include "base/units.h"
#include "target/postgres/constraint_migration.h"
#include "target/postgres/conversion.h"
#include "target/postgres/dml_scheduler.h"
#include "target/postgres/key_lookup.h"
#include "target/postgres/user_types.h"

/* For how many batches a safer write mode is kept. The count doubles with each failure. */
enum { MIN_RETENTION_BATCHES = 4, MAX_RETENTION_BATCHES = 1024 };

enum { MAX_LZ4_LINE_BYTES = 512 * MIB };

/* The write mode that recent batches needed. Zeroed is the fastest mode. */
struct write_mode_history {
    unsigned write_mode;
    unsigned remaining_batches; /* until the fastest mode is tried again */
    unsigned retention_batches;
};

/* Changes that are attempted together: those of one table, or a whole batch in source order. */
struct change_group {
    const struct row_change *const *changes;
    size_t count;
};

struct batch_writer {
    struct target_connection *connection;
    const struct apply_policy *policy;
    struct bulk_dml dml;
    struct dml_scheduler scheduler;
    struct key_lookup key_lookup;

    struct row_change_list table_changes;
    struct row_operation_list operations;
    struct row_operation_list upserts; /* the output of `key_lookup` */
    struct arena metadata_arena;       /* the values of `operations`, with metadata columns */
    struct buf scratch;

    /* The changes of the batch that go through the key change buffer after the others. */
    struct row_change_list deferred;
    struct map deferred_keys; /* from a table and key to its first deferred change */
    bool is_writing_deferred;

    struct map table_histories; /* by table state id, because a rollback closes the tables */
    struct arena history_arena;
    struct write_mode_history ordered_history; /* for batches that must keep the source's order */
};

struct batch_writer *batch_writer_new(struct target_connection *connection,
                                      const struct apply_policy *policy)
{
    struct batch_writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    *writer = (struct batch_writer){.connection = connection,
                                    .policy = policy,
                                    .dml = {.connection = connection,
                                            .policy = policy,
                                            .prefetcher = prefetcher_new(connection)},
                                    .scheduler = {.dml = &writer->dml}};
    return writer;
}

void batch_writer_free(struct batch_writer *writer)
{
    prefetcher_free(writer->dml.prefetcher);
    bulk_dml_release(&writer->dml);
    dml_scheduler_release(&writer->scheduler);
    key_lookup_release(&writer->key_lookup);
    free(writer->table_changes.items);
    row_operation_list_release(&writer->operations);
    row_operation_list_release(&writer->upserts);
    arena_release(&writer->metadata_arena);
    buf_release(&writer->scratch);
    free(writer->deferred.items);
    map_release(&writer->deferred_keys);
    map_release(&writer->table_histories);
    arena_release(&writer->history_arena);
    free(writer);
}

/* Returns bytes that identify the table and the key of `change`. */
static struct span build_table_and_key(struct batch_writer *writer, const struct row_change *change)
{
    const struct target_table *table = change->table;
    struct span key = row_get_identity(table->schema, change->values, &writer->scratch);
    int64_t table_id = table->state->id;
    char *bytes = arena_alloc(&writer->metadata_arena, key.len + sizeof table_id);

    memcpy(mempcpy(bytes, key.data, key.len), &table_id, sizeof table_id);
    return (struct span){bytes, key.len + sizeof table_id};
}

/* Returns true if `change` needs the key change buffer, or follows one of its key that does. */
static bool must_defer(struct batch_writer *writer, const struct row_change *change)
{
    bool needs_buffer = key_change_buffer_is_required(change);

    if (writer->is_writing_deferred || (!needs_buffer && !writer->deferred_keys.count))
        return false;

    struct span key = build_table_and_key(writer, change);
    const struct row_change *first = map_get(&writer->deferred_keys, key);

    if (first && first->line_number <= change->line_number)
        return true;
    if (needs_buffer)
        *map_put(&writer->deferred_keys, key) = (void *)change;
    return needs_buffer;
}

/* Replaces writer->operations with those of `group`, except for the changes that it defers. */
static void build_operations(struct batch_writer *writer, struct change_group group)
{
    enum metadata_kind kind = writer->policy->metadata_kind;
    bool versions_rows = writer->policy->versions_rows;

    arena_reset(&writer->metadata_arena);
    writer->operations.count = 0;
    for (size_t i = 0; i < group.count; i++) {
        if (versions_rows && must_defer(writer, group.changes[i]))
            row_change_list_append(&writer->deferred, group.changes[i]);
        else
            row_operation_list_append(&writer->operations,
                                      metadata_build_operation(kind, group.changes[i],
                                                               &writer->metadata_arena,
                                                               &writer->scratch));
    }
}

/* Sends a group whose changes are all of one table. */
static bool send_table_changes(struct batch_writer *writer, struct change_group group,
                               unsigned write_mode, struct error *err)
{
    const struct target_table *engine_table = group.changes[0]->table;
    struct bound_table *table = bound_table_get(engine_table);
    struct row_operation_list *operations = &writer->operations;
    struct bulk_dml *dml = &writer->dml;

    /* The resync replaces all rows, unless the table is shared or a history. */
    if (engine_table->resync_reason && !writer->policy->shares_tables &&
        !writer->policy->appends_changes)
        return true;
    dml->table = table;
    if (!conversion_check_values(dml, group.changes, group.count, err))
        return false;
    dml->write_mode = write_mode | (table->has_unique_key ? 0 : WRITE_LOOKUP);
    build_operations(writer, group);
    if (!operations->count)
        return true;
    if (table->schema->key_count && (dml->write_mode & WRITE_LOOKUP) && !table->load_destination) {
        if (!key_lookup_rewrite(&writer->key_lookup, dml, operations, &writer->upserts,
                                &writer->deferred, err))
            return false;
        operations = &writer->upserts;
    }
    return dml_scheduler_send(&writer->scheduler, operations, err);
}

static bool send_group(struct batch_writer *writer, struct change_group group, unsigned write_mode,
                       struct error *err)
{
    for (size_t start = 0, end = 0; start < group.count; start = end) {
        while (end < group.count && group.changes[end]->table == group.changes[start]->table)
            end++;
        if (!send_table_changes(writer, (struct change_group){group.changes + start, end - start},
                                write_mode, err))
            return false;
    }
    return true;
}

/* Writes `group` inside a savepoint, so that a failure has no effect. */
static bool try_write_group(struct batch_writer *writer, struct change_group group,
                            unsigned write_mode, struct error *err)
{
    size_t deferred_count = writer->deferred.count;

    connection_begin_savepoint(writer->connection);
    send_group(writer, group, write_mode, err);
    if (connection_end_savepoint(writer->connection, err))
        return true;
    writer->deferred.count = deferred_count;
    return false;
}

/* Returns true if no partition accepts `change` because the source has since removed its leaf. */
static bool precedes_leaf_removal(const struct apply_policy *policy,
                                  const struct row_change *change, const struct error *err)
{
    struct table_notes notes;

    if (!error_has_sqlstate(err, "23514") || change->op == 'r' || policy->shares_tables ||
        policy->appends_changes)
        return false;
    table_notes_load(&notes, change->table->state);

    lsn_t removal_lsn = notes.leaf_removal_lsn;
    table_notes_release(&notes);
    return change->position.commit_lsn < removal_lsn;
}

/* Adds `change` to `err`, with which the target rejected it. Returns false. */
static bool report_rejected_change(const struct row_change *change, struct error *err)
{
    if (error_has_sqlstate(err, SQLSTATE_ROW_COUNT_MISMATCH))
        error_detail(err, "The target has the key twice, a trigger skipped the row, or a "
                          "column that is GENERATED ALWAYS AS IDENTITY would have to change.");
    return row_change_add_error_context(change, err);
}

/* Handles `err`, with which the target rejected `change`: repeats the write without an outdated
 * constraint, requests a resync, stores a dead letter, or fails. */
static bool handle_rejected_change(struct batch_writer *writer, const struct row_change *change,
                                   struct error *err)
{
    struct target_table *table = change->table;

    if (precedes_leaf_removal(writer->policy, change, err)) {
        table->resync_reason = "has changes for a partition that was detached or dropped";
    } else if (user_types_may_be_outdated(change, err)) {
        table->resync_reason = "has changes that do not fit the definition of a column's type";
    } else {
        while (constraints_suspend_violated(writer->connection, bound_table_get(table), NULL, err))
            if (try_write_group(writer, (struct change_group){&change, 1}, WRITE_SAFEST, err))
                return true;
        report_rejected_change(change, err);
        return dead_letter_file_add_change(writer->policy->dead_letters, change, err);
    }
    error_clear(err);
    return true;
}

/* Writes the halves of a group that has just failed. It recurses log2(group.count) levels deep. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool bisect_group(struct batch_writer *writer, struct change_group group, struct error *err)
{
    const struct change_group halves[] = {
        {group.changes, group.count / 2},
        {group.changes + group.count / 2, group.count - group.count / 2}};

    if (!error_is_rejection(err))
        return false;
    if (group.count == 1)
        return handle_rejected_change(writer, group.changes[0], err);
    error_clear(err);
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        if (!try_write_group(writer, halves[i], WRITE_SAFEST, err) &&
            !bisect_group(writer, halves[i], err))
            return false;
    return true;
}

static void record_write_mode(struct write_mode_history *history, unsigned write_mode)
{
    if (write_mode > history->write_mode) {
        if (!history->retention_batches)
            history->retention_batches = MIN_RETENTION_BATCHES;
        else if (history->retention_batches < MAX_RETENTION_BATCHES)
            history->retention_batches *= 2;
        history->remaining_batches = history->retention_batches;
    }
    history->write_mode = write_mode;
}

/* Writes `group` in `write_mode`, or in the first safer mode that works, and records that mode. */
static bool write_with_retries(struct batch_writer *writer, struct change_group group,
                               struct write_mode_history *history, unsigned write_mode,
                               struct error *err)
{
    while (!try_write_group(writer, group, write_mode, err)) {
        if (write_mode == WRITE_SAFEST || !error_is_rejection(err)) {
            if (!bisect_group(writer, group, err))
                return false;
            break;
        }
        error_clear(err);
        write_mode++;
    }
    record_write_mode(history, write_mode);
    return true;
}

static struct write_mode_history *get_table_history(struct batch_writer *writer,
                                                    const struct target_table *table)
{
    void **slot = map_put(&writer->table_histories, MAP_KEY(table->state->id));

    if (!*slot) {
        struct write_mode_history *history = arena_alloc(&writer->history_arena, sizeof *history);

        *history = (struct write_mode_history){0};
        *slot = history;
    }
    return *slot;
}

/* Counts a batch, and returns the write mode to start it with. */
static unsigned choose_write_mode(struct write_mode_history *history)
{
    if (history->remaining_batches)
        history->remaining_batches--;
    else
        history->write_mode = 0;
    return history->write_mode;
}

/* Returns the changes of `table` in the batch. The group is valid until the next call. */
static struct change_group collect_table_changes(struct batch_writer *writer,
                                                 const struct target_table *table)
{
    struct row_change_list *changes = &writer->table_changes;

    changes->count = 0;
    for (const struct row_change *change = table->first_change; change; change = change->next)
        row_change_list_append(changes, change);
    return (struct change_group){changes->items, changes->count};
}

/* Writes each table of a batch that has just failed as a whole, each with its own retries. */
static bool retry_each_table(struct batch_writer *writer, const struct change_batch *batch,
                             struct error *err)
{
    writer->deferred.count = 0;
    for (size_t i = 0; i < batch->table_count; i++) {
        struct write_mode_history *history = get_table_history(writer, batch->tables[i]);
        bool has_mode_failed = batch->table_count == 1 && history->write_mode < WRITE_SAFEST;

        if (!write_with_retries(writer, collect_table_changes(writer, batch->tables[i]), history,
                                history->write_mode + has_mode_failed, err))
            return false;
    }
    return true;
}

static bool write_by_table(struct batch_writer *writer, const struct change_batch *batch,
                           struct error *err)
{
    struct target_connection *connection = writer->connection;
    bool ok = true;

    if (!connection->is_optimistic)
        connection_begin_savepoint(connection);
    for (size_t i = 0; ok && i < batch->table_count; i++)
        ok =
            send_table_changes(writer, collect_table_changes(writer, batch->tables[i]),
                               choose_write_mode(get_table_history(writer, batch->tables[i])), err);
    if (connection->is_optimistic || connection_end_savepoint(connection, err) ||
        !error_is_rejection(err))
        return !err->status;
    error_clear(err);
    return retry_each_table(writer, batch, err);
}

static bool write_in_source_order(struct batch_writer *writer, const struct change_batch *batch,
                                  struct error *err)
{
    struct change_group group = {(const struct row_change *const *)batch->changes, batch->count};
    struct write_mode_history *history = &writer->ordered_history;

    history->write_mode = choose_write_mode(history) | WRITE_ORDERED;
    return writer->connection->is_optimistic
               ? send_group(writer, group, history->write_mode, err)
               : write_with_retries(writer, group, history, history->write_mode, err);
}

/* Writes snapshot rows into the table's `load_destination`, where they need no retry. */
static bool load_snapshot_rows(struct batch_writer *writer, const struct target_table *table,
                               struct error *err)
{
    return (constraints_suspend_for_load(writer->connection, bound_table_get(table), err) &&
            send_table_changes(writer, collect_table_changes(writer, table), 0, err) &&
            db_sync_pipeline(writer->connection->db, err)) ||
           error_context(err, "could not load table %s", table->label);
}

static bool has_table_with_triggers(const struct change_batch *batch)
{
    for (size_t i = 0; i < batch->table_count; i++)
        if (bound_table_get(batch->tables[i])->has_triggers)
            return true;
    return false;
}

bool batch_writer_write_change(struct batch_writer *writer, const struct row_change *change,
                               struct error *err)
{
    return (send_table_changes(writer, (struct change_group){&change, 1}, WRITE_SAFEST, err) &&
            db_sync_pipeline(writer->connection->db, err)) ||
           report_rejected_change(change, err);
}

static int compare_line_numbers(const void *left, const void *right)
{
    uint64_t left_line = (*(const struct row_change *const *)left)->line_number;
    uint64_t right_line = (*(const struct row_change *const *)right)->line_number;

    return (left_line > right_line) - (left_line < right_line);
}

/* Passes the deferred changes to `buffer`, in source order. */
static bool write_deferred_changes(struct batch_writer *writer, struct key_change_buffer *buffer,
                                   struct error *err)
{
    size_t count = writer->deferred.count;
    bool ok = true;

    if (count)
        qsort(writer->deferred.items, count, sizeof(struct row_change *), compare_line_numbers);
    writer->is_writing_deferred = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = key_change_buffer_apply(buffer, writer->deferred.items[i], err);
    writer->is_writing_deferred = false;
    return ok;
}

/* The server cannot compress a value near 1 GB with lz4, whose output buffer would exceed 1 GB. */
static void avoid_lz4_for_huge_values(struct batch_writer *writer, const struct change_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->changes[i]->line.len > MAX_LZ4_LINE_BYTES)
            db_queue_unprepared(writer->connection->db,
                                "SET LOCAL default_toast_compression = pglz");
}

bool batch_writer_write(struct batch_writer *writer, const struct change_batch *batch,
                        struct key_change_buffer *buffer, struct error *err)
{
    writer->deferred.count = 0;
    map_clear(&writer->deferred_keys);
    avoid_lz4_for_huge_values(writer, batch);
    if (batch->table_count == 1 && bound_table_get(batch->tables[0])->load_destination)
        return load_snapshot_rows(writer, batch->tables[0], err);
    prefetcher_begin_batch(writer->dml.prefetcher, batch->count);
    return (has_table_with_triggers(batch) ? write_in_source_order(writer, batch, err)
                                           : write_by_table(writer, batch, err)) &&
           prefetcher_end_batch(writer->dml.prefetcher, err) &&
           write_deferred_changes(writer, buffer, err);
}
