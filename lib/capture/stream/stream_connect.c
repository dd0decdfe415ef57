/* Opens a connection of the stream, up to its `start` event. */
#include <sys/stat.h>

#include "base/log.h"
#include "capture/stream/standby.h"
#include "capture/stream/stream_state.h"
#include "pg/publication.h"

struct event stream_make_start_event(struct stream *stream)
{
    struct event event = *stream->start;

    event.start.lsn = lsn_max(event.start.lsn, stream_get_output_position(stream));
    if (!stream->is_standby)
        event.start.wal_end = lsn_max(stream->wal_end, stream_get_output_position(stream));
    event.start.listing = catalog_cache_announce_listing(stream->catalog_cache);
    return event;
}

void stream_add_start_event(struct stream *stream)
{
    struct event event = stream_make_start_event(stream);

    event_output_add_event(&stream->output, &event);
}

bool stream_update_stop_lsn(struct stream *stream, struct error *err)
{
    lsn_t end_lsn = stream->options->end_lsn;
    lsn_t stop_lsn = end_lsn;

    if (stream->options->once) {
        struct db *db = source_acquire_sql_db(stream->source, err);

        if (!db || !server_read_flushed_end_lsn(db, &stop_lsn, err))
            return false;
    }
    stream->stop_lsn = end_lsn ? lsn_min(end_lsn, stop_lsn) : stop_lsn;
    return true;
}

static bool bind_selection(struct stream *stream, struct error *err)
{
    struct selection *selection = &stream->options->selection;

    if (stream->start || selection_is_unrestricted(selection))
        return true;

    struct db *db = source_acquire_sql_db(stream->source, err);

    bool ok = db && selection_bind(selection, db, err);

    source_release_sql_db(stream->source);
    return ok;
}

static bool recreate_slot(struct stream *stream, struct slot *slot, struct error *err)
{
    struct db *db = source_acquire_sql_db(stream->source, err);
    const char *name = stream->options->slot;
    struct publication publication;

    if (!db || !publication_require(db, source_get_publication(stream->source), &publication, err))
        return false;
    log_warning("slot \"%s\" %s; creating it, and resyncing the tables", name,
                slot->exists ? "is lost" : "does not exist");
    stream->is_slot_recreated = true;
    snapshot_scheduler_mark_slot_recreated(stream->snapshot_scheduler);
    return (!slot->exists || slot_drop(db, name, err)) &&
           slot_create(db, name, slot->is_failover ? SLOT_FAILOVER : SLOT_PLAIN, NULL, err) &&
           slot_read(db, name, slot, err);
}

/* Checks the slot. Creates it if it is temporary, or for --snapshot=when-needed if it is gone. */
static bool prepare_slot(struct stream *stream, struct slot *slot, struct error *err)
{
    const struct stream_options *options = stream->options;
    bool is_gone = !slot->exists || (slot->is_lost && slot->is_in_current_database &&
                                     strcmp(slot->plugin, "pgoutput") == 0);

    if (!options->slot)
        return temporary_slot_create(&stream->temporary_slot, stream->source, options, err);
    if (is_gone && options->snapshot_mode == STREAM_SNAPSHOT_WHEN_NEEDED &&
        !recreate_slot(stream, slot, err))
        return false;
    return stream->start ? slot_check_still_usable(slot, err) : slot_check_usable(slot, err);
}

/* Returns the `start` event of the last connection, or else of the output file; or NULL. */
static const struct start_event *get_previous_start(const struct stream *stream)
{
    if (stream->start)
        return &stream->start->start;
    return stream->file ? output_file_get_start(stream->file) : NULL;
}

/* Returns true if the output file ends in the cluster that --upgraded-from names. */
static bool is_upgrading_file(const struct stream *stream)
{
    const struct start_event *previous = get_previous_start(stream);
    const char *upgraded_from = stream->options->upgraded_from;

    return !stream->start && previous && upgraded_from &&
           nullable_text_equals(previous->system_id, upgraded_from);
}

/* Fails unless `start` has the same cluster, database and slot as the output so far. */
static bool check_same_feed(const struct stream *stream, const struct start_event *start,
                            struct error *err)
{
    const struct start_event *previous = get_previous_start(stream);
    const char *upgraded_from = stream->options->upgraded_from;

    if (upgraded_from && nullable_text_equals(start->system_id, upgraded_from)) {
        error_set(err, STATUS_PERMANENT, "the source is still system %s", upgraded_from);
        return error_hint(err, "Give --upgraded-from the old cluster's system id, and connect to "
                               "the new cluster.");
    }
    if (!previous)
        return true;

    bool is_same_slot = nullable_text_equals(previous->database, start->database) &&
                        nullable_text_equals(previous->slot, start->slot);

    if (is_same_slot &&
        (nullable_text_equals(previous->system_id, start->system_id) || is_upgrading_file(stream)))
        return true;
    if (stream->start)
        error_set(err, STATUS_PERMANENT, "the connection now leads to another cluster");
    else
        error_set(err, STATUS_PERMANENT,
                  "file \"%s\" holds the changes of another cluster, database or slot",
                  stream->options->path);
    if (!is_same_slot)
        return error_hint(err, "Give each slot a file of its own.");
    return error_hint(err, "If pg_upgrade kept the slot, run once with --upgraded-from=%s.",
                      previous->system_id);
}

/* Fails unless the source's WAL includes --startpos and the output so far. */
static bool check_source_history(struct stream *stream, const struct start_event *start,
                                 struct error *err)
{
    lsn_t wal_end = catalog_cache_get_refresh_lsn(stream->catalog_cache);

    if (stream->options->start_lsn > wal_end)
        return error_set(err, STATUS_PERMANENT,
                         "cannot start at " LSN_FORMAT ": the WAL ends at " LSN_FORMAT,
                         LSN_ARGS(stream->options->start_lsn), LSN_ARGS(wal_end));
    if (is_upgrading_file(stream) && !output_file_get_ledger(stream->file)->source.divergence)
        return true;
    return history_checker_check_start(stream->history_checker, start, wal_end, err);
}

static bool check_selection_published(const struct stream *stream, struct error *err)
{
    const struct selected_tables *tables = catalog_cache_get_tables(stream->catalog_cache);

    return selection_check_published(
        &stream->options->selection,
        (struct table_identity_list){tables->identities, tables->count},
        source_get_publication(stream->source), err);
}

/* Syncs the publication, and reads the catalog and the server's `identity`. */
static bool read_source_state(struct stream *stream, struct server_identity *identity,
                              struct error *err)
{
    bool has_permanent_slot = stream->options->slot != NULL;
    /* An error in reading the timeline history would drop a temporary slot, which needs none. */
    struct db *replication_db =
        has_permanent_slot ? source_get_replication_db(stream->source) : NULL;

    if (!publication_monitor_start(stream->publication_monitor, err) ||
        !catalog_cache_reload(stream->catalog_cache, err))
        return false;

    struct db *db = source_acquire_sql_db(stream->source, err);

    if (!db || !server_read_identity(db, replication_db, identity, err) ||
        (!stream->start && !check_selection_published(stream, err)))
        return false;
    /* Switching to the text format needs a new connection, which would drop a temporary slot. */
    source_set_binary(stream->source, has_permanent_slot && relation_cache_can_use_binary_format(
                                                                stream->relation_cache));
    return true;
}

/* Announces --upgraded-from in `start`, and converts the ledger of the output file. */
static bool announce_upgrade(struct stream *stream, const struct slot *slot,
                             struct start_event *start, struct error *err)
{
    if (stream->start) {
        start->upgrade = get_previous_start(stream)->upgrade;
        return true;
    }
    if (!stream->options->upgraded_from || (stream->file && !is_upgrading_file(stream)))
        return true;
    start->upgrade = (struct source_upgrade){
        .system_id = stream->options->upgraded_from,
        .old_lsn = stream_get_file_position(stream),
        .lsn = stream->is_slot_recreated ? LSN_NONE : slot->confirmed_lsn,
    };
    if (!stream->file)
        return true;

    struct start_event listed_start = *start;

    listed_start.listing = catalog_cache_announce_listing(stream->catalog_cache);
    if (!output_file_upgrade_ledger(stream->file, &listed_start, err))
        return false;
    sinks_reload_file_position(stream->sinks);
    return true;
}

/* Returns up to where the output is complete: its position, or else a file's oldest snapshot. */
static lsn_t get_complete_lsn(const struct stream *stream)
{
    lsn_t complete_lsn = stream_get_output_position(stream);

    if (complete_lsn || !stream->file)
        return complete_lsn;

    const struct ledger *ledger = output_file_get_ledger(stream->file);

    for (size_t i = 0; i < ledger->table_count; i++) {
        lsn_t snapshot_lsn = ledger->tables[i]->snapshot_lsn;

        if (snapshot_lsn && (!complete_lsn || snapshot_lsn < complete_lsn))
            complete_lsn = snapshot_lsn;
    }
    return complete_lsn;
}

/*
 * Fails if the slot has advanced while this process was frozen or disconnected. A standby may have
 * written to the sinks' targets, so only a new run can tell whether there is a gap. A stream that
 * repairs gaps assumes one, unless it was frozen.
 */
static bool check_no_takeover(const struct stream *stream, const struct slot *slot,
                              struct error *err)
{
    bool assumes_gap = !source_consume_stall(stream->source) &&
                       snapshot_scheduler_can_repair_gaps(stream->snapshot_scheduler);

    if (assumes_gap || !sinks_get_channel_id(stream->sinks) || stream->is_slot_recreated ||
        slot->confirmed_lsn <= lsn_max(stream->output.position, stream->start->start.lsn))
        return true;
    sinks_mark_failed(stream->sinks);
    return error_set(err, STATUS_RETRY,
                     "another process has taken over slot \"%s\", and advanced it to " LSN_FORMAT,
                     slot->name, LSN_ARGS(slot->confirmed_lsn));
}

/* Fails if the slot starts after the output. A sink checks that too, but a file or filter cannot.
 */
static bool check_no_gap(const struct stream *stream, const struct slot *slot, struct error *err)
{
    lsn_t complete_lsn = get_complete_lsn(stream);

    if (!complete_lsn || slot->confirmed_lsn <= complete_lsn ||
        snapshot_scheduler_can_repair_gaps(stream->snapshot_scheduler))
        return true;
    error_set(err, STATUS_PERMANENT,
              "there is a gap: %s is complete up to " LSN_FORMAT
              ", but slot \"%s\" starts at " LSN_FORMAT,
              stream->output.name, LSN_ARGS(complete_lsn), slot->name,
              LSN_ARGS(slot->confirmed_lsn));
    error_detail(err, "The slot was advanced, recreated or read by another program.");
    return error_hint(err,
                      "Run pgcdc-stream with --snapshot=when-needed, which resyncs the tables.");
}

/*
 * Returns the position up to which checkpoints list each transaction: a sink may have any position
 * of the backlog. The stream itself has compared what a file holds, and no sink reads a device.
 */
static lsn_t get_commit_list_end(const struct stream *stream)
{
    struct stat status;
    bool is_device = fstat(stream->output.fd, &status) == 0 && S_ISCHR(status.st_mode);

    if (is_device || stream->output.style != LINE_STYLE_FULL || !stream->options->slot ||
        stream_get_file_position(stream))
        return LSN_NONE;
    return stream->wal_end;
}

/* Prepares the modules for the changes from start->lsn on, and writes the `start` event. */
static bool start_output(struct stream *stream, const struct slot *slot,
                         const struct start_event *start, struct error *err)
{
    struct event *previous_start = stream->start;
    lsn_t start_lsn = start->lsn;

    stream->start = event_copy(&(struct event){.kind = EVENT_START, .start = *start});
    stream->is_reconnected = previous_start != NULL;
    event_free(previous_start);
    stream->wal_end = lsn_max(slot->wal_end, catalog_cache_get_refresh_lsn(stream->catalog_cache));
    stream->is_standby = source_is_standby(stream->source);
    stream->is_walsender_behind = false;
    sinks_enable_confirmation(stream->sinks, &stream->start->start, stream->wal_end);
    snapshot_scheduler_set_start_lsn(stream->snapshot_scheduler, start_lsn);
    commit_log_reset(&stream->commit_log, start_lsn, get_commit_list_end(stream));
    relation_cache_invalidate_all(stream->relation_cache);
    message_handler_start(&stream->handler, start_lsn, stream->backfill);
    log_verbose("reading slot \"%s\" from " LSN_FORMAT, source_get_slot_name(stream->source),
                LSN_ARGS(start_lsn));
    if (stream->output.state == EVENT_OUTPUT_ENDED)
        return true;
    if (stream->file && !(event_output_flush(&stream->output, err) &&
                          output_file_truncate_uncommitted(stream->file, err)))
        return false;
    stream_add_start_event(stream);
    return event_output_flush(&stream->output, err);
}

static bool prepare_first_connection(struct stream *stream, struct error *err)
{
    return stream_update_stop_lsn(stream, err) &&
           (stream->backfill ||
            (stream->backfill = backfill_hooks_create_backfill(stream->backfill_hooks, err)));
}

/* Checks the server `identity` against the output, starts replication, and starts the output. */
static bool start_streaming(struct stream *stream, const struct server_identity *identity,
                            struct slot *slot, struct error *err)
{
    const struct stream_options *options = stream->options;
    struct start_event start = {
        .slot = options->slot,
        .publication = source_get_publication(stream->source),
        .channel = sinks_get_channel_id(stream->sinks),
        .snapshots = options->snapshot_mode != STREAM_SNAPSHOT_NEVER,
        .follows = stream_is_continuous(options),
        .accepts_changed_tables = sinks_get_channel_id(stream->sinks) != NULL,
    };

    server_identity_fill_start_event(identity, &start);
    if (!check_same_feed(stream, &start, err) || !check_source_history(stream, &start, err))
        return false;
    if (!stream->start && !prepare_first_connection(stream, err))
        return false;
    if (options->slot && !history_checker_check_replay(stream->history_checker, &start, slot, err))
        return false;
    if (!source_start_replication(stream->source,
                                  lsn_max(stream_get_output_position(stream), options->start_lsn),
                                  slot, err) ||
        (stream->start && !check_no_takeover(stream, slot, err)) ||
        !announce_upgrade(stream, slot, &start, err) || !check_no_gap(stream, slot, err))
        return false;
    start.lsn = lsn_max(lsn_max(stream_get_output_position(stream), options->start_lsn),
                        slot->confirmed_lsn);
    return start_output(stream, slot, &start, err);
}

/* Returns true if the stream waits for an active slot. Otherwise that is an error. */
static bool may_wait_as_standby(const struct stream *stream)
{
    const struct stream_options *options = stream->options;

    return !stream->start && options->slot && stream_is_continuous(options) && !options->no_loop &&
           sinks_advance_slot(stream->sinks);
}

static bool wait_as_standby(struct stream *stream, struct slot *slot, struct error *err)
{
    if (!may_wait_as_standby(stream))
        return true;
    source_skip_slot_wait(stream->source);
    return standby_wait_for_slot(stream->source, slot, &stream->is_waiting_for_slot, err);
}

static bool connect_and_start(struct stream *stream, struct error *err)
{
    struct server_identity identity = {0};
    struct slot slot;

    if (!source_connect(stream->source, &slot, err) || !bind_selection(stream, err) ||
        !wait_as_standby(stream, &slot, err) || !prepare_slot(stream, &slot, err))
        return false;
    stream->had_usable_slot = stream->options->slot != NULL;

    bool ok =
        read_source_state(stream, &identity, err) && start_streaming(stream, &identity, &slot, err);

    server_identity_release(&identity);
    source_release_sql_db(stream->source);
    return ok;
}

bool stream_open_connection(struct stream *stream, struct error *err)
{
    while (!connect_and_start(stream, err)) {
        /* Of two copies that found the slot inactive, the slower one becomes the standby. */
        if (!may_wait_as_standby(stream) || !error_has_sqlstate(err, "55006"))
            return false;
        error_clear(err);
        source_disconnect(stream->source);
    }
    return true;
}
