/* Holds the messages and hints of the guard's errors. */
#include "apply/guard_errors.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "state/divergence.h"

bool guard_error_add_copy_hint(const char *slot, const char *label, const char *suffix,
                               struct error *err)
{
    struct buf command = {0};

    buf_add_text(&command, "pgcdc-snapshot -d SOURCE");
    if (slot && *slot) {
        buf_add_text(&command, " -S ");
        buf_add_shell_word(&command, slot);
    }
    if (label) {
        buf_add_text(&command, " -t ");
        buf_add_shell_word(&command, label);
    }
    error_hint(err,
               "Copy %s again: run the pipeline that reads the source, with the same filters and "
               "sink, but with \"%s\" in place of pgcdc-stream%s",
               label ? "it" : "the tables", buf_get_text(&command), suffix);
    buf_release(&command);
    return false;
}

bool guard_error_refuse_gap(const struct start_event *start, const struct table_identity *table,
                            lsn_t table_lsn, struct error *err)
{
    char *label = identifier_format_qualified(table->nspname, table->relname);

    error_set(err, STATUS_PERMANENT,
              "gap: the input starts at " LSN_FORMAT
              ", but the target has table %s only up to " LSN_FORMAT,
              LSN_ARGS(start->lsn), label, LSN_ARGS(table_lsn));
    free(label);
    error_detail(err, "A file is missing, the slot was advanced, recreated or read by another "
                      "pipeline, or the target was restored from a backup.");
    return guard_error_add_copy_hint(start->slot, NULL,
                                     "; or add --snapshot=when-needed to pgcdc-stream.", err);
}

bool guard_error_refuse_divergence(const char *evidence, struct error *err)
{
    /* A resync would replace the application's new rows with the old source's. */
    if (strcmp(evidence, DIVERGENCE_BY_CUTOVER) == 0) {
        error_set(err, STATUS_PERMANENT, "the source is retired: %s", evidence);
        return error_hint(err, "The cutover is complete. Remove this pipeline.");
    }
    divergence_set_error(evidence, err);
    return error_hint(err, DIVERGENCE_RESET_HINT);
}

bool guard_error_refuse_other_system(const struct start_event *start,
                                     const char *expected_system_id, struct error *err)
{
    error_set(err, STATUS_PERMANENT, "the input is from system %s, but its feed follows system %s",
              start->system_id, expected_system_id);
    return error_hint(err,
                      "After pg_upgrade, add --upgraded-from=%s to pgcdc-stream once. To return to "
                      "the old cluster, resync the tables with the sink's --reset.",
                      expected_system_id);
}

bool guard_error_refuse_rewound_snapshot(const struct table_schema *schema, lsn_t snapshot_lsn,
                                         lsn_t previous_lsn, struct error *err)
{
    char *evidence = mem_format("its new snapshot of table %s is at " LSN_FORMAT
                                ", below the earlier one at " LSN_FORMAT,
                                schema->label, LSN_ARGS(snapshot_lsn), LSN_ARGS(previous_lsn));

    divergence_set_error(evidence, err);
    free(evidence);
    return error_hint(err,
                      "To accept it, run the same pipeline once with --reset added to the sink.");
}

bool guard_error_refuse_snapshot_below_versions(const struct table_schema *schema,
                                                lsn_t snapshot_lsn, lsn_t highest_lsn,
                                                struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "the snapshot of table %s at " LSN_FORMAT
              " cannot replace rows with positions up to " LSN_FORMAT,
              schema->label, LSN_ARGS(snapshot_lsn), LSN_ARGS(highest_lsn));
    error_detail(err, "Under --guard=row and behind Kafka, the row with the higher position wins.");
    return error_hint(err,
                      "Run the same pipeline again once the source's WAL has passed " LSN_FORMAT
                      "; pg_switch_wal() after a write moves it by a segment. Or use a new target "
                      "or topic prefix.",
                      LSN_ARGS(highest_lsn));
}

bool guard_error_refuse_old_snapshot(const struct table_schema *schema, lsn_t snapshot_lsn,
                                     lsn_t target_lsn, bool is_live, struct error *err)
{
    /* A retry of a running producer takes a new snapshot, but saved input stays the same. */
    error_set(err, is_live ? STATUS_RETRY : STATUS_PERMANENT,
              "the snapshot of table %s at " LSN_FORMAT
              " is older than the target's position, " LSN_FORMAT,
              schema->label, LSN_ARGS(snapshot_lsn), LSN_ARGS(target_lsn));
    return error_hint(err,
                      "Take a new snapshot and pipe it through the same filters into the sink. A "
                      "filter must not buffer: use jq --unbuffered or the like.");
}

bool guard_error_refuse_keyless_merge(const struct table_schema *schema,
                                      const struct snapshot_event *snapshot, struct error *err)
{
    error_set(err, STATUS_PERMANENT, "cannot merge into table %s: it has no key", schema->label);
    if (!snapshot->complete)
        return error_hint(err,
                          "Replace its rows with a whole snapshot, without --merge or --where.");
    error_detail(err, "A filter drops deletes or truncates, so a snapshot must keep the rows that "
                      "the target has.");
    return error_hint(err, "Give the table a primary key on the source, or exclude it with -T.");
}

bool guard_error_refuse_row_count(const struct snapshot_event *end, int64_t received_count,
                                  struct error *err)
{
    char *label = identifier_format_qualified(end->nspname, end->relname);

    error_set(err, STATUS_PERMANENT,
              "the snapshot of table %s counts %" PRId64 " rows, but %" PRId64 " arrived", label,
              end->row_count, received_count);
    free(label);
    return received_count < end->row_count
               ? error_hint(err, "If a filter drops rows on purpose, add --filtered.")
               : error_hint(err, "A filter has repeated or added lines.");
}

bool guard_error_refuse_stale_table(const char *slot, const struct table_listing *listing,
                                    const struct table_state *table, struct error *err)
{
    const struct table_identity *listed =
        table->is_displaced ? NULL : table_identity_list_find(listing->tables, table->oid);
    char *label = listed ? identifier_format_qualified(listed->nspname, listed->relname)
                         : mem_copy_text(table->schema->label);
    bool is_from_kafka = table->schema->generation != 0;

    error_set(err, STATUS_PERMANENT, "cannot follow table %s: it %s", label, table->stale_reason);
    guard_error_add_copy_hint(slot, label,
                              is_from_kafka
                                  ? ". That is the pipeline that ends in pgcdc-kafka produce."
                                  : "; or add --snapshot to pgcdc-stream, which does so by itself.",
                              err);
    free(label);
    return false;
}

bool guard_error_refuse_unproven_migration(const struct table_schema *schema, struct error *err)
{
    struct buf pattern = {0};

    error_set(err, STATUS_PERMANENT,
              "cannot follow table %s: it was altered, and then dropped or "
              "removed from the publication",
              schema->label);
    error_detail(err, "The source's catalog no longer shows which values the DDL gave to the "
                      "rows that the target has.");
    buf_add_shell_word(&pattern, schema->label);
    error_hint(err,
               "Run the same pipeline once with -T %s added to pgcdc-stream, or to "
               "pgcdc-filter for saved input. That skips the table's remaining changes, and leaves "
               "its rows on the target as they are.",
               buf_get_text(&pattern));
    buf_release(&pattern);
    return false;
}

bool guard_error_refuse_early_change(lsn_t commit_lsn, lsn_t first_lsn, struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "the change at " LSN_FORMAT " is older than the target's first position, " LSN_FORMAT,
              LSN_ARGS(commit_lsn), LSN_ARGS(first_lsn));
    error_detail(err, "The target never had it: files were applied out of order.");
    return error_hint(err, "Apply all files in order to an empty target, or apply a new snapshot.");
}

bool guard_error_refuse_zero_commit_lsn(struct error *err)
{
    error_set(err, STATUS_PERMANENT, "cannot tell whether a change with commit_lsn 0 is new");
    return error_hint(err, "Filters must keep source.commit_lsn unchanged.");
}
