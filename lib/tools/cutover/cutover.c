#include "tools/cutover/cutover.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/slot.h"
#include "tools/cutover/check.h"
#include "tools/cutover/drain.h"
#include "tools/cutover/feeds.h"
#include "tools/cutover/switchover.h"
#include "tools/cutover/unreplicated.h"
#include "tools/cutover/write_block.h"
#include "tools/slot/scope.h"

enum { CLEANUP_TIMEOUT_MS = 5000, MAX_ATTEMPTS = 5, ATTEMPT_DELAY_MS = 1000 };

/* The timeout lets the backend of a killed run exit. */
static const char SQL_LOCK_DATABASE[] =
    "SET LOCAL lock_timeout = '5s';"
    "SELECT pg_advisory_lock(hashtextextended('pgcdc-cutover', 0))";

static bool lock_database(struct db *db, struct error *err)
{
    if (db_execute(db, SQL_LOCK_DATABASE, DB_NO_ARGS, err))
        return true;
    if (error_has_sqlstate(err, "55P03"))
        error_set(err, STATUS_RETRY, "another pgcdc-cutover is running");
    return false;
}

static bool open_side(struct cutover_side *side, struct error *err)
{
    if (db_is_standby(side->db))
        return error_set(err, STATUS_PERMANENT, "cannot cut over: the %s is a standby",
                         side->label);
    return switchover_configure_session(side->db, err) &&
           server_read_identity(side->db, NULL, &side->identity, err);
}

static bool open_cutover(struct cutover *cutover, struct cutover_options *options,
                         struct error *err)
{
    struct cutover_side *source = &cutover->source;
    struct cutover_side *target = &cutover->target;

    if (!selection_compile(&options->selection, err) ||
        !(target->db = target_state_connect(&options->target, err)) ||
        !(source->db = db_connect(&options->source, DB_ORDINARY, err)) || !open_side(source, err) ||
        !open_side(target, err))
        return false;
    if (strcmp(source->identity.system_id, target->identity.system_id) == 0 &&
        strcmp(source->identity.database, target->identity.database) == 0 &&
        source->identity.timeline == target->identity.timeline)
        return error_set(err, STATUS_LOCAL, "-d and --target name the same database");
    cutover->feed =
        (struct feed_source){source->identity.system_id, source->identity.database, options->slot};

    char *slots = mem_format("slot %s, reverse slot %s", options->slot,
                             options->reverse_slot ? options->reverse_slot : "(none)");

    cutover->switched_block =
        mem_format("Writes have moved to database \"%s\" of system %s (%s).",
                   target->identity.database, target->identity.system_id, slots);
    cutover->pending_block =
        mem_format("Writes are still on database \"%s\" of system %s (%s).",
                   source->identity.database, source->identity.system_id, slots);
    free(slots);
    return selection_bind(&options->selection, source->db, err) &&
           (!options->is_confirmed ||
            (lock_database(source->db, err) && lock_database(target->db, err))) &&
           write_block_read_state(source->db, &source->initial_block, err) &&
           write_block_read_state(target->db, &target->initial_block, err);
}

/* The schemas are compared after the drain, because the pipeline follows migrations with a delay.
 */
static bool check_cutover(struct cutover *cutover, struct error *err)
{
    const struct cutover_options *options = cutover->options;
    struct db *source = cutover->source.db;
    struct slot slot;

    if (cutover->source.initial_block) {
        error_set(err, STATUS_PERMANENT, "cannot cut over: another cutover has blocked the source");
        error_detail(err, "%s", cutover->source.initial_block);
        return error_hint(err, "Repeat that command with the same options to finish it.");
    }
    if (!slot_require(source, options->slot, &slot, err) ||
        !(cutover->publication =
              scope_find_publication(source, options->slot, options->publication, err)) ||
        !publication_check_operations(source, cutover->publication, err) ||
        !check_read_inventories(cutover, err))
        return false;

    int64_t start_ms = clock_get_monotonic_ms();

    if (!drain_wait_for_target(cutover, source, cutover->target.db, options->timeout_ms, err))
        return false;
    log_notice("the target caught up with the source in %" PRId64 " ms",
               clock_get_monotonic_ms() - start_ms);
    if (!check_read_inventories(cutover, err) || !check_databases(cutover, err) ||
        !check_grants(cutover, err))
        return false;
    check_print_plan(cutover);
    return true;
}

static bool install_write_block(const struct cutover *cutover, const struct cutover_side *side,
                                struct error *err)
{
    return write_block_install(side->db, &side->inventory, cutover->options->timeout_ms, err) ||
           error_context(err, "could not prepare the %s", side->label);
}

/* Fails if a table was created after the triggers were. */
static bool check_write_block_coverage(const struct cutover_side *side, struct error *err)
{
    for (size_t i = 0; i < side->inventory.count; i++) {
        const struct inventory_relation *table = &side->inventory.relations[i];

        if (inventory_is_included_table(table) && !table->has_write_block)
            return error_set(err, STATUS_RETRY, "table %s was created on the %s during the cutover",
                             table->name, side->label);
    }
    return true;
}

/* The target is blocked before its rows are compared, so that they stay equal. */
static bool prepare_target(struct cutover *cutover, struct error *err)
{
    struct db *target = cutover->target.db;

    return install_write_block(cutover, &cutover->target, err) &&
           write_block_set_state(target, cutover->pending_block, err) && check_rows(cutover, err) &&
           unreplicated_refresh_views(&cutover->source.inventory, target, err);
}

/* prepare_target() may have taken hours, so this repeats the checks for the present catalogs. */
static bool prepare_attempt(struct cutover *cutover, struct error *err)
{
    const char *reverse_slot = cutover->options->reverse_slot;
    struct cutover_side *source = &cutover->source;
    struct cutover_side *target = &cutover->target;

    return check_read_inventories(cutover, err) && install_write_block(cutover, target, err) &&
           (!reverse_slot || (feeds_drop_slot(target->db, reverse_slot, err) &&
                              feeds_create_reverse_slot(cutover, err))) &&
           install_write_block(cutover, source, err) &&
           inventory_read_fingerprint(source->db, &source->fingerprint, err) &&
           inventory_read_fingerprint(target->db, &target->fingerprint, err) &&
           check_read_inventories(cutover, err) && check_write_block_coverage(source, err) &&
           check_write_block_coverage(target, err) && check_databases(cutover, err) &&
           check_rows(cutover, err);
}

static bool move_writes(struct cutover *cutover, struct error *err)
{
    for (int attempt = 1; prepare_attempt(cutover, err); attempt++) {
        bool can_retry;

        if (switchover_run_attempt(cutover, &can_retry, err))
            return true;
        if (!can_retry || attempt == MAX_ATTEMPTS)
            break;
        log_notice("%s; writes continue on the source until the next attempt", err->message);
        error_clear(err);
        if (!wait_sleep(ATTEMPT_DELAY_MS, err))
            break;
    }
    return false;
}

/* Replaces the connection of `side`, which a failure may have left broken or in a transaction. */
static bool reconnect_side(struct cutover_side *side, struct error *err)
{
    struct db *db = db_connect_same_server(side->db, DB_ORDINARY, err);

    if (!db)
        return error_context(err, "could not connect to the %s", side->label);
    db_close(side->db);
    side->db = db;
    return switchover_configure_session(db, err) && lock_database(db, err);
}

/* Undoes the preparation. The source accepts writes in any case, so a failure is only a warning.
 */
static void undo_preparation(struct cutover *cutover)
{
    struct cutover_side *target = &cutover->target;
    const char *reverse_slot = cutover->options->reverse_slot;
    struct error err = {0};
    char *state = NULL;

    if (!write_block_remove(cutover->source.db, CLEANUP_TIMEOUT_MS, &err))
        error_warn(&err);

    bool ok = reconnect_side(target, &err) && write_block_read_state(target->db, &state, &err);

    if (ok && reverse_slot && nullable_text_equals(state, cutover->pending_block))
        ok = feeds_drop_slot(target->db, reverse_slot, &err);
    if (ok && target->initial_block && strcmp(target->initial_block, cutover->pending_block) != 0)
        ok = write_block_set_state(target->db, target->initial_block, &err);
    else if (ok && !target->initial_block)
        ok = write_block_remove(target->db, CLEANUP_TIMEOUT_MS, &err);
    if (!ok) {
        error_context(&err, "could not clean up the target");
        error_warn(&err);
    }
    free(state);
    log_notice("the cutover was not made; the source accepts writes");
}

/* Handles the failure in `err`. Returns true, and clears it, if the commit point was passed. */
static bool recover_from_failure(struct cutover *cutover, struct error *err)
{
    struct error recovery_error = {0};
    char *state = NULL;

    signals_defer();
    /* Reading the view waits for the outcome of a commit that is still in progress. */
    if (!reconnect_side(&cutover->source, &recovery_error) ||
        !write_block_read_state(cutover->source.db, &state, &recovery_error)) {
        error_warn(&recovery_error);
        return error_hint(err, "Run the same command again. It finishes or repeats the cutover.");
    }

    bool is_switched = nullable_text_equals(state, cutover->switched_block);

    free(state);
    if (!is_switched) {
        undo_preparation(cutover);
        return false;
    }
    error_warn(err);
    return reconnect_side(&cutover->target, err) ||
           error_hint(err, "Neither database may accept writes. Run the same command again.");
}

/* Performs the steps after the commit point. Each is safe to repeat. */
static bool finish_cutover(struct cutover *cutover, struct error *err)
{
    const struct cutover_options *options = cutover->options;
    struct db *target = cutover->target.db;
    char *state = NULL;

    if (!write_block_read_state(target, &state, err))
        return false;

    bool is_pending = nullable_text_equals(state, cutover->pending_block);
    bool is_blocked_by_other = state && !is_pending;

    free(state);
    if (is_pending && !switchover_unblock_target(cutover, err)) {
        error_context(err, "could not unblock the target");
        return error_hint(err, "Neither database may accept writes. Run the same command again.");
    }
    if (is_blocked_by_other)
        return error_set(err, STATUS_PERMANENT,
                         "this cutover was made, and a later one has blocked the target");
    printf("The target accepts writes, and the source refuses them.\n");
    fflush(stdout);
    if (!feeds_drop_slot(cutover->source.db, options->slot, err))
        return error_context(err, "the cutover was made, but slot \"%s\" remains", options->slot);
    if (!write_block_remove(target, CLEANUP_TIMEOUT_MS, err)) {
        error_hint(err, "Run the same command again to drop it.");
        error_warn(err);
    }
    if (options->reverse_slot)
        log_hint("Start the reverse pipeline: pgcdc-stream -d TARGET -S %s --snapshot | "
                 "pgcdc-apply -d SOURCE",
                 options->reverse_slot);
    return true;
}

static bool run_cutover(struct cutover *cutover, struct error *err)
{
    bool is_switched = nullable_text_equals(cutover->source.initial_block, cutover->switched_block);

    if (cutover->options->is_confirmed)
        return (is_switched || (check_cutover(cutover, err) &&
                                ((prepare_target(cutover, err) && move_writes(cutover, err)) ||
                                 recover_from_failure(cutover, err)))) &&
               finish_cutover(cutover, err);
    if (is_switched) {
        printf("The source is blocked already. --yes performs any step that remains.\n");
        return true;
    }
    if (!check_cutover(cutover, err) || !check_rows(cutover, err))
        return false;
    printf("The check passed, and the rows are equal. --yes performs these steps.\n");
    return true;
}

static void release_side(struct cutover_side *side)
{
    db_close(side->db);
    server_identity_release(&side->identity);
    free(side->initial_block);
    inventory_release(&side->inventory);
}

bool cutover_run(struct cutover_options *options, struct error *err)
{
    struct cutover cutover = {options, .source.label = "source", .target.label = "target"};
    bool ok = open_cutover(&cutover, options, err) && run_cutover(&cutover, err);

    release_side(&cutover.source);
    release_side(&cutover.target);
    free(cutover.switched_block);
    free(cutover.pending_block);
    free(cutover.publication);
    catalog_snapshot_release(&cutover.published);
    free(cutover.published_oids);
    free(cutover.feed_status.feed_id);
    map_release(&cutover.verified_signatures);
    return ok;
}

bool cutover_unblock(const struct cutover_options *options, struct error *err)
{
    struct db *db = db_connect(&options->source, DB_ORDINARY, err);
    bool ok = db && switchover_configure_session(db, err) && lock_database(db, err) &&
              write_block_remove(db, options->timeout_ms, err);

    db_close(db);
    return ok;
}
