#include "capture/snapshot/table_loop.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/log.h"

enum {
    /* A PostgreSQL target keeps several locks for each table until its transaction ends. */
    MAX_TABLES_PER_CHECKPOINT = 500,
    /* The limit on consecutive snapshots that complete no table. */
    MAX_FAILED_ATTEMPTS = 10,
    INITIAL_RETRY_DELAY_MS = 40,
    MAX_RETRY_DELAY_MS = 1280,
};

struct table_loop {
    const struct table_loop_options *options;
    struct event_output *output;
    struct map committed_oids; /* from the label of a table before the last checkpoint to its oid */
    struct arena arena;
    int64_t committed_count;
    /* The tables after the last checkpoint. They are borrowed from the current snapshot. */
    const struct table_schema *uncommitted[MAX_TABLES_PER_CHECKPOINT];
    size_t uncommitted_count;
    bool is_retry;
};

/* A table is copied again if it has a new name, or if another table has taken its name. */
static bool is_committed(const struct table_loop *loop, const struct table_schema *table)
{
    const uint32_t *oid = map_get(&loop->committed_oids, span_from_text(table->label));

    return oid && *oid == table->oid;
}

static bool commit_tables(struct table_loop *loop, struct error *err)
{
    if (!loop->uncommitted_count)
        return true;
    for (size_t i = 0; i < loop->uncommitted_count; i++) {
        uint32_t *oid = arena_alloc(&loop->arena, sizeof *oid);

        *oid = loop->uncommitted[i]->oid;
        *map_put(&loop->committed_oids, span_from_text(loop->uncommitted[i]->label)) = oid;
        loop->committed_count++;
    }
    loop->uncommitted_count = 0;
    return event_output_write_checkpoint(loop->output, NULL, err);
}

/*
 * Copies the tables of `snapshot` that are not committed. On SQLSTATE_SNAPSHOT_UNUSABLE the output
 * ends at a checkpoint, so no sink has a transaction that a new slot would wait for.
 */
static bool copy_remaining_tables(struct table_loop *loop, struct snapshot *snapshot,
                                  struct error *err)
{
    struct error first_failure = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < snapshot_get_table_count(snapshot); i++) {
        const struct table_schema *table = snapshot_get_table(snapshot, i);

        if (is_committed(loop, table))
            continue;
        /* In a retry each table is committed, so that the next failure voids no other table. */
        if ((loop->is_retry || loop->uncommitted_count == MAX_TABLES_PER_CHECKPOINT) &&
            !(ok = commit_tables(loop, err)))
            break;

        uint64_t start_offset = event_output_get_offset(loop->output);

        if (snapshot_copy_table(snapshot, i, loop->output, err)) {
            loop->uncommitted[loop->uncommitted_count++] = table;
            continue;
        }
        if (!(ok = error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE)))
            break;
        if (first_failure.message)
            error_clear(err);
        else
            error_move(&first_failure, err);
        if (event_output_get_offset(loop->output) != start_offset) {
            loop->uncommitted_count = 0;
            ok = loop->options->void_uncommitted(loop->options->context, err);
            if (!loop->is_retry)
                break;
        }
    }
    if (ok && first_failure.message) {
        if (commit_tables(loop, err))
            error_move(err, &first_failure);
        ok = false;
    }
    error_clear(&first_failure);
    return ok;
}

static bool copy_with_new_snapshot(struct table_loop *loop, struct error *err)
{
    struct snapshot *snapshot = snapshot_open(&loop->options->request, err);

    if (snapshot && !snapshot_get_table_count(snapshot) && !loop->is_retry)
        log_warning("there is no table to copy");

    bool ok = snapshot && copy_remaining_tables(loop, snapshot, err) &&
              (!loop->options->sequences || snapshot_copy_sequences(snapshot, loop->output, err));

    snapshot_close(snapshot);
    return ok;
}

bool table_loop_copy_all(const struct table_loop_options *options, struct event_output *output,
                         struct error *err)
{
    struct table_loop loop = {.options = options, .output = output};
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    int64_t previous_count = 0;
    int failure_count = 0;
    bool ok;

    while (!(ok = copy_with_new_snapshot(&loop, err)) &&
           error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE)) {
        failure_count = loop.committed_count > previous_count ? 0 : failure_count + 1;
        previous_count = loop.committed_count;
        if (failure_count == MAX_FAILED_ATTEMPTS)
            break;
        log_notice("%s; copying the remaining tables in a new snapshot", err->message);
        error_clear(err);
        loop.is_retry = true;
        if (!backoff_sleep(&backoff, err))
            break;
    }
    map_release(&loop.committed_oids);
    arena_release(&loop.arena);
    return ok;
}
