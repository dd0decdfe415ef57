/* Applies a publication plan in batches, and retries a failed batch table by table. */
#include "pg/publication_sync.h"

#include <stdlib.h>

#include "pg/replica_identity.h"

/* A transaction with more tables would take a noticeable share of the server's lock table. */
enum { BATCH_SIZE = 32 };

/* The stream may be the server's synchronous standby, and must not wait for itself. */
static const char SQL_CONFIGURE[] =
    "SELECT set_config('lock_timeout', $1, true), set_config('synchronous_commit', 'local', true)";
static const char SQL_LOCK[] =
    "SELECT pg_advisory_xact_lock(hashtextextended('pgcdc publication ' || $1, 0))";

struct publication_sync {
    struct db *db;
    const char *name;
    struct publication_plan *plan;
    const struct publication_sync_options *options;
    bool is_outdated; /* another process has changed the recorded selection */
};

/* A half-open range of the plan's items. */
struct plan_item_range {
    struct publication_plan_item *begin;
    struct publication_plan_item *end;
};

bool publication_sync_begin(struct db *db, const char *name, int64_t lock_timeout_ms,
                            struct error *err)
{
    char *timeout = mem_format("%" PRId64, lock_timeout_ms);
    bool ok = db_execute(db, "BEGIN", DB_NO_ARGS, err) &&
              db_execute(db, SQL_CONFIGURE, DB_ARGS(timeout), err) &&
              db_execute(db, SQL_LOCK, DB_ARGS(name), err);

    free(timeout);
    return ok;
}

bool publication_sync_end(struct db *db, bool ok, struct error *err)
{
    if (ok)
        return db_execute(db, "COMMIT", DB_NO_ARGS, err);
    db_rollback_after_error(db);
    return false;
}

static void skip_item(struct publication_sync *sync, struct publication_plan_item *item,
                      char *reason)
{
    const char *text = publication_plan_adopt_text(sync->plan, reason);

    if (item->action == PLAN_ADD)
        item->reason = text;
    item->action = PLAN_NONE;
}

/* Turns the items that this role, or these options, must not run into PLAN_NONE. */
static void skip_disallowed_items(struct publication_sync *sync)
{
    const struct publication *publication = &sync->plan->publication;

    for (size_t i = 0; i < sync->plan->count; i++) {
        struct publication_plan_item *item = &sync->plan->items[i];
        bool is_new_table = item->action == PLAN_ADD && !item->node->is_published;

        if (item->action == PLAN_NONE)
            continue;
        if (!publication->is_on_primary)
            skip_item(sync, item, mem_copy_text("a standby cannot change the publication"));
        else if (!publication->is_owned)
            skip_item(sync, item, mem_copy_text("this role does not own the publication"));
        else if (item->action == PLAN_ADD && !item->node->is_owned)
            skip_item(sync, item, mem_copy_text("this role does not own it"));
        else if (is_new_table && (sync->options->is_drop_only ||
                                  !selection_matches(sync->options->selection, item->root_schema,
                                                     item->root_table)))
            item->action = PLAN_NONE;
    }
}

static bool has_action(struct plan_item_range range)
{
    for (const struct publication_plan_item *item = range.begin; item < range.end; item++)
        if (item->action != PLAN_NONE)
            return true;
    return false;
}

/*
 * Collects the OIDs of the items with `action` in `oids`, which must fit the range. With
 * `needs_identity`, skips the items that allow no replica identity.
 */
static struct table_oids collect_oids(struct plan_item_range range,
                                      enum publication_plan_action action, bool needs_identity,
                                      uint32_t *oids)
{
    size_t count = 0;

    for (const struct publication_plan_item *item = range.begin; item < range.end; item++)
        if (item->action == action && !(needs_identity && item->allows_no_identity))
            oids[count++] = item->node->oid;
    return (struct table_oids){oids, count};
}

static bool check_selection_unchanged(struct publication_sync *sync, struct error *err)
{
    const char *expected = sync->plan->selection_text;
    char *actual = NULL;

    if (!publication_read_selection(sync->db, sync->name, &actual, err))
        return false;
    sync->is_outdated = actual && expected ? strcmp(actual, expected) != 0 : actual != expected;
    free(actual);
    return !sync->is_outdated ||
           error_set(err, STATUS_RETRY, "the selection has just been changed");
}

/*
 * A table that -t has published matches no rule. Before it is dropped it gets an override, so that
 * it is reported, and returns once it has a replica identity. Sets *text if it writes one.
 */
static bool record_dropped_tables(struct publication_sync *sync, struct plan_item_range range,
                                  char **text, struct error *err)
{
    struct recorded_selection copy = {0};
    bool is_changed = false;
    bool ok = true;

    for (const struct publication_plan_item *item = range.begin; ok && item < range.end; item++) {
        if (item->action != PLAN_DROP || !sync->plan->selection_text ||
            recorded_selection_get_policy(&sync->plan->selection, item->root) >= POLICY_INCLUDE)
            continue;
        ok = is_changed || recorded_selection_parse(&copy, sync->plan->selection_text, err);
        recorded_selection_set_policy(&copy, item->root, POLICY_INCLUDE);
        is_changed = true;
    }
    if (ok && is_changed) {
        *text = recorded_selection_format(&copy);
        ok = publication_write_selection(sync->db, sync->name, *text, err);
    }
    recorded_selection_release(&copy);
    return ok;
}

static bool alter_tables(struct publication_sync *sync, struct plan_item_range range,
                         struct error *err)
{
    uint32_t *oids = mem_alloc_zeroed((size_t)(range.end - range.begin), sizeof *oids);
    bool ok = publication_remove_tables(sync->db, sync->name,
                                        collect_oids(range, PLAN_DROP, false, oids), err) &&
              publication_add_tables(sync->db, sync->name,
                                     collect_oids(range, PLAN_ADD, false, oids), err);
    struct table_oids keyed_tables = collect_oids(range, PLAN_ADD, true, oids);

    /* A key may have been dropped between the plan and the lock. */
    ok = ok && (keyed_tables.count == 0 ||
                publication_check_identity(sync->db, sync->name, &keyed_tables, err));
    free(oids);
    return ok;
}

static void mark_items_done(struct plan_item_range range)
{
    for (struct publication_plan_item *item = range.begin; item < range.end; item++) {
        item->is_done = item->action != PLAN_NONE || item->is_linked;
        if (item->action == PLAN_ADD)
            item->reason = NULL;
    }
}

/* Runs the items of `range` in one transaction. */
static bool commit_items(struct publication_sync *sync, struct plan_item_range range,
                         int64_t lock_timeout_ms, struct error *err)
{
    char *new_selection = NULL;

    if (!has_action(range))
        return true;

    bool ok = publication_sync_begin(sync->db, sync->name, lock_timeout_ms, err) &&
              check_selection_unchanged(sync, err) &&
              record_dropped_tables(sync, range, &new_selection, err) &&
              alter_tables(sync, range, err);

    if (!publication_sync_end(sync->db, ok, err)) {
        free(new_selection);
        return false;
    }
    if (new_selection) {
        free(sync->plan->selection_text);
        sync->plan->selection_text = new_selection;
    }
    mark_items_done(range);
    return true;
}

/* Returns true for a connection error or an interrupt, as opposed to an error of one table. */
static bool is_fatal_error(const struct publication_sync *sync, const struct error *err)
{
    return err->interrupted || error_has_sqlstate(err, "57") || error_has_sqlstate(err, "08") ||
           (!err->sqlstate[0] && err->status != STATUS_PERMANENT && !sync->is_outdated);
}

static void mark_items_failed(struct publication_sync *sync, struct plan_item_range range,
                              const struct error *err)
{
    bool is_locked = error_has_sqlstate(err, "55P03") || error_has_sqlstate(err, "40P01");
    /* A table that was dropped, renamed or added meanwhile is gone from the next plan. */
    bool is_race = sync->is_outdated || error_has_sqlstate(err, "42P01") ||
                   error_has_sqlstate(err, "42601") || error_has_sqlstate(err, "42710") ||
                   error_has_sqlstate(err, "42704") || error_has_sqlstate(err, "3F000");

    for (struct publication_plan_item *item = range.begin; item < range.end; item++) {
        if (item->action == PLAN_NONE)
            continue;
        item->is_retryable = is_locked || is_race;
        skip_item(sync, item,
                  mem_copy_text(is_locked ? "another session has locked it" : err->message));
    }
}

/* Returns the items from `begin` that fit in `size`, extended to the end of a linked group. */
static struct plan_item_range get_next_item_range(struct publication_plan_item *begin,
                                                  struct publication_plan_item *limit, size_t size)
{
    struct publication_plan_item *end = (size_t)(limit - begin) > size ? begin + size : limit;

    while (end < limit && end->is_linked)
        end++;
    return (struct plan_item_range){begin, end};
}

static bool commit_groups_separately(struct publication_sync *sync, struct plan_item_range batch,
                                     struct error *err)
{
    for (struct plan_item_range group = {.end = batch.begin}; group.end < batch.end;) {
        group = get_next_item_range(group.end, batch.end, 1);
        if (commit_items(sync, group, sync->options->lock_timeout_ms, err))
            continue;
        if (is_fatal_error(sync, err))
            return false;
        mark_items_failed(sync, group, err);
        error_clear(err);
    }
    return true;
}

bool publication_sync_apply(struct db *db, const char *name, struct publication_plan *plan,
                            const struct publication_sync_options *options, struct error *err)
{
    struct publication_sync sync = {.db = db, .name = name, .plan = plan, .options = options};

    if (plan->count == 0)
        return true;
    if (plan->selection.sets_identity_full && plan->publication.is_on_primary &&
        plan->publication.is_owned && !options->is_drop_only &&
        !replica_identity_set_planned(db, name, plan, options->selection,
                                      options->lock_timeout_ms != SYNC_NO_WAIT, err))
        return false;
    skip_disallowed_items(&sync);
    for (struct plan_item_range batch = {.end = plan->items};
         batch.end < plan->items + plan->count;) {
        batch = get_next_item_range(batch.end, plan->items + plan->count, BATCH_SIZE);
        if (commit_items(&sync, batch, SYNC_NO_WAIT, err))
            continue;
        if (is_fatal_error(&sync, err))
            return false;
        error_clear(err);
        if (!commit_groups_separately(&sync, batch, err))
            return false;
    }
    return true;
}

bool publication_sync_create(struct db *db, const char *name, const char *slot,
                             const struct selection *options, bool allow_no_identity,
                             struct publication_plan *plan, struct error *err)
{
    struct table_oids named_tables = {0};
    uint32_t *oids = NULL;

    if (!publication_plan_read_state(db, NULL, NULL, plan, err))
        return false;
    if (!selection_is_rule(options))
        named_tables.items = oids =
            publication_tree_match_roots(&plan->tree, options, &named_tables.count);
    recorded_selection_include(&plan->selection, &plan->tree, options, allow_no_identity);
    plan->selection_text = recorded_selection_format(&plan->selection);

    bool ok = (allow_no_identity || publication_check_identity(db, NULL, &named_tables, err)) &&
              publication_create(db, name, slot, plan->selection_text, err) &&
              publication_read(db, name, &plan->publication, err) &&
              publication_add_tables(db, name, named_tables, err);

    free(oids);
    if (ok && selection_is_rule(options))
        publication_plan_compute(plan);
    return ok && publication_sync_apply(
                     db, name, plan,
                     &(struct publication_sync_options){.lock_timeout_ms = SYNC_WAIT_FOREVER}, err);
}
