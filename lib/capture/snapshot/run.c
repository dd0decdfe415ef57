#include "capture/snapshot/run.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "capture/backfill/dead_letter_replay.h"
#include "capture/backfill/request_client.h"
#include "capture/snapshot/table_loop.h"
#include "pg/slot.h"
#include "pipe/ack_tracker.h"

/*
 * Beside a running pipeline, a sink that connects too late rejects the snapshot as outdated.
 * Without a slot that happens only if runs overlap, so the wait is short once the reader has
 * emptied the pipe: a reader such as jq never connects.
 */
enum { SINK_TIMEOUT_MS = 2000, DRAINED_SINK_TIMEOUT_MS = 100, HELLO_NOTICE_DELAY_MS = 3000 };

struct snapshot_command {
    struct snapshot_options *options;
    struct catalog catalog;
    struct catalog_snapshot tables;
    struct atomic_file file;
    struct event_output output;
    struct ack_tracker *ack_tracker;
};

/* Connects, checks the slot, and lists the selected tables. */
static bool open_source(struct snapshot_command *command, struct error *err)
{
    struct snapshot_options *options = command->options;
    struct db *db;
    struct slot slot;

    if (!selection_compile(&options->selection, err) ||
        (options->slot && !slot_check_name(options->slot, err)) ||
        !(db = db_connect(&options->address, DB_ORDINARY, err)))
        return false;
    command->catalog = (struct catalog){
        .db = db,
        .publication = options->publication,
        .selection = &options->selection,
        .embed_json = options->writer_options.style.json == JSON_NESTED,
    };
    return (options->slot ? slot_require(db, options->slot, &slot, err)
                          : options->publication || server_allow_clock_positions(db, err)) &&
           selection_bind(&options->selection, db, err) &&
           catalog_list_tables(&command->catalog, &command->tables, err) &&
           (!options->publication ||
            selection_check_published(&options->selection, command->tables.identities,
                                      options->publication, err));
}

static void release_command(struct snapshot_command *command)
{
    ack_tracker_free(command->ack_tracker);
    event_output_release(&command->output);
    atomic_file_release(&command->file);
    catalog_snapshot_release(&command->tables);
    catalog_release(&command->catalog);
    db_close(command->catalog.db);
    selection_release(&command->options->selection);
}

/* The final rename must replace neither a device nor a symbolic link. */
static bool open_output_file(struct snapshot_command *command, const char *path, struct error *err)
{
    struct stat file_status;

    if (stat(path, &file_status) == 0 && !S_ISREG(file_status.st_mode)) {
        error_set(err, STATUS_LOCAL, "cannot write to \"%s\": it is not a regular file", path);
        return error_hint(err, "Name a file, or omit -f and redirect standard output.");
    }

    char *resolved_path = realpath(path, NULL);
    bool ok =
        atomic_file_open(&command->file, resolved_path ? resolved_path : path, FILE_PRIVATE, err);

    free(resolved_path);
    if (ok)
        event_output_init(&command->output, command->file.fd, path);
    return ok;
}

static bool open_output(struct snapshot_command *command, struct error *err)
{
    const char *path = command->options->path;

    if (!path)
        event_output_init(&command->output, STDOUT_FILENO, NULL);
    else if (!open_output_file(command, path, err))
        return false;

    struct ack_tracker_options tracker_options = {
        .output = &command->output,
        .opens_channel = command->output.is_pipe,
        .expected_sink_count = 1,
    };

    command->ack_tracker = ack_tracker_new(&tracker_options, err);
    return command->ack_tracker != NULL;
}

/* The periodic callback. It starts the writeback of a file early, to shorten the final fsync. */
static bool service_output(void *context, struct error *err)
{
    struct snapshot_command *command = context;

    if (command->options->path)
        sync_file_range(command->output.fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return ack_tracker_poll(command->ack_tracker, err) &&
           event_output_check_reader(&command->output, err);
}

/* The timeline history needs a replication connection, and only -S may require that privilege. */
static bool read_source_identity(const struct snapshot_command *command,
                                 struct server_identity *identity, struct error *err)
{
    struct db *db = command->catalog.db;
    struct db *replication = NULL;

    if (command->options->slot && !(replication = db_connect_same_server(db, DB_REPLICATION, err)))
        return false;

    bool ok = server_read_identity(db, replication, identity, err);

    db_close(replication);
    return ok;
}

static bool write_start_event(struct snapshot_command *command, struct error *err)
{
    struct server_identity identity = {0};
    struct start_event start = {
        .slot = command->options->slot,
        .publication = command->options->publication,
        .channel = ack_tracker_get_channel_id(command->ack_tracker),
        .listing = {.tables = command->tables.identities, .seen_at = command->tables.seen_at},
    };
    bool ok = read_source_identity(command, &identity, err);

    if (ok) {
        server_identity_fill_start_event(&identity, &start);
        event_output_add_event(&command->output, &(struct event){EVENT_START, .start = start});
        event_output_retain_lines(&command->output);
    }
    server_identity_release(&identity);
    return ok && event_output_flush(&command->output, err);
}

/* A sink sends its hello once it holds the feed's lock, so that no newer data precedes the rows. */
static bool wait_for_sink_hellos(const struct snapshot_command *command, struct error *err)
{
    struct ack_tracker *tracker = command->ack_tracker;
    int64_t drained_timeout_ms = command->options->slot ? SINK_TIMEOUT_MS : DRAINED_SINK_TIMEOUT_MS;

    if (!ack_tracker_wait_for_first_sink(tracker, SINK_TIMEOUT_MS, drained_timeout_ms, err) ||
        !ack_tracker_wait_for_pending_hellos(tracker, HELLO_NOTICE_DELAY_MS, err))
        return false;
    if (ack_tracker_has_pending_hello(tracker))
        log_notice("waiting for the sink, which waits for another run on its target");
    return ack_tracker_wait_for_pending_hellos(tracker, WAIT_FOREVER, err);
}

/* Voids the lines after the last checkpoint. Those in a file of -f are removed. */
static bool void_uncommitted_lines(void *context, struct error *err)
{
    struct snapshot_command *command = context;
    struct event_output *output = &command->output;

    if (event_output_discard_uncommitted(output))
        return true;
    if (!command->options->path)
        return catalog_list_tables(&command->catalog, &command->tables, err) &&
               write_start_event(command, err);

    off_t size =
        lseek(output->fd, -(off_t)(output->written_offset - output->checkpoint_offset), SEEK_CUR);

    event_output_retain_lines(output);
    return (size >= 0 && ftruncate(output->fd, size) == 0) ||
           error_errno(err, "could not truncate %s", output->name);
}

static bool copy_tables(struct snapshot_command *command, struct error *err)
{
    const struct snapshot_options *options = command->options;
    struct table_loop_options loop = {
        .request =
            {
                .catalog = &command->catalog,
                .writer_options = &options->writer_options,
                .where = options->where,
                .merge = options->merge,
                .jobs = options->jobs,
                .stall_timeout_ms = options->stall_timeout_ms,
            },
        .sequences = options->sequences,
        .void_uncommitted = void_uncommitted_lines,
        .context = command,
    };

    return table_loop_copy_all(&loop, &command->output, err);
}

bool snapshot_run(struct snapshot_options *options, struct error *err)
{
    struct snapshot_command command = {.options = options};
    bool ok = open_output(&command, err);

    if (ok)
        wait_set_periodic_callback(service_output, &command);
    ok = ok && open_source(&command, err) && write_start_event(&command, err) &&
         wait_for_sink_hellos(&command, err) && copy_tables(&command, err);
    /* A sink may exit as soon as it has read the last line, which is then no error. */
    wait_set_periodic_callback(NULL, NULL);
    ok = ok && event_output_write_checkpoint(&command.output, NULL, err) &&
         event_output_end(&command.output, err) &&
         (!options->path || atomic_file_commit(&command.file, err));
    if (!ok && !err->interrupted && !options->path && !isatty(STDOUT_FILENO))
        event_output_send_error(&command.output, err);
    release_command(&command);
    return ok;
}

static bool request_backfill(struct snapshot_command *command, struct error *err)
{
    const struct snapshot_options *options = command->options;
    const struct catalog_snapshot *tables = &command->tables;
    uint32_t scope =
        tables->table_count == 1 ? tables->identities.items[0].oid : CATALOG_ALL_TABLES;

    if (!catalog_read_snapshot(&command->catalog, scope, &command->tables, err))
        return false;
    if (options->replay_path)
        return dead_letter_replay_request(
            command->catalog.db, options->replay_path, tables,
            (struct backfill_client_options){
                .slot = options->slot, .limits = options->limits, .wait = options->wait},
            err);

    struct backfill_target *targets = mem_alloc_zeroed(tables->table_count, sizeof *targets);
    struct backfill_client_options request = {options->slot, targets, tables->table_count,
                                              options->limits, options->wait};
    bool ok = true;

    for (size_t i = 0; ok && i < tables->table_count; i++) {
        targets[i] = (struct backfill_target){tables->tables[i], .method = BACKFILL_ALL_ROWS};
        ok = backfill_require_key(tables->tables[i], options->slot, err);
    }
    ok = ok && backfill_client_start(command->catalog.db, &request, err);
    free(targets);
    return ok;
}

static bool cancel_backfill(const struct snapshot_command *command, struct error *err)
{
    const struct snapshot_options *options = command->options;
    bool cancels_all = selection_is_unrestricted(&options->selection);

    return backfill_client_cancel(command->catalog.db, options->slot,
                                  cancels_all ? NULL : &command->tables.identities, err);
}

bool snapshot_run_incremental(struct snapshot_options *options, struct error *err)
{
    struct snapshot_command command = {.options = options};
    bool ok = open_source(&command, err) &&
              (options->cancel ? cancel_backfill(&command, err) : request_backfill(&command, err));

    release_command(&command);
    return ok;
}
