/* Runs ALTER TABLE ... REPLICA IDENTITY FULL in rounds, until no table is locked. */
#include "pg/replica_identity.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/publication_sync.h"

enum { LOCK_TIMEOUT_MS = 50, RETRY_DELAY_MS = 200, MAX_ROUNDS = 12 };

enum identity_outcome { IDENTITY_LOCKED, IDENTITY_SET, IDENTITY_REJECTED };

/* A keyless table or leaf partition. */
struct identity_change {
    uint32_t oid;
    const char *name; /* quoted */
    enum identity_outcome outcome;
};

/* From PostgreSQL 18, FULL is no usable identity for a table with an unpublished generated column.
 */
static bool try_change(struct db *db, const char *publication, struct identity_change *change,
                       struct error *err)
{
    char *sql = mem_format("ALTER TABLE ONLY %s REPLICA IDENTITY FULL", change->name);
    bool ok =
        publication_sync_begin(db, publication ? publication : "", LOCK_TIMEOUT_MS, err) &&
        db_execute(db, sql, DB_NO_ARGS, err) &&
        publication_check_identity(db, publication, &(struct table_oids){&change->oid, 1}, err);

    free(sql);
    if (publication_sync_end(db, ok, err)) {
        change->outcome = IDENTITY_SET;
        log_notice("set REPLICA IDENTITY FULL on table %s", change->name);
        return true;
    }
    if (err->status == STATUS_PERMANENT) {
        change->outcome = IDENTITY_REJECTED;
        log_verbose("could not set REPLICA IDENTITY FULL on table %s: %s", change->name,
                    err->message);
    } else if (!error_has_sqlstate(err, "55P03") && !error_has_sqlstate(err, "40P01")) {
        return false;
    }
    error_clear(err);
    return true;
}

/* Sets the `outcome` of each change. */
static bool run_changes(struct db *db, const char *publication, struct identity_change *changes,
                        size_t count, int max_rounds, struct error *err)
{
    bool has_locked_table = true;

    for (int round = 0; has_locked_table && round < max_rounds; round++) {
        if (round && !wait_sleep(RETRY_DELAY_MS, err))
            return false;
        has_locked_table = false;
        for (size_t i = 0; i < count; i++) {
            if (changes[i].outcome == IDENTITY_LOCKED &&
                !try_change(db, publication, &changes[i], err))
                return false;
            has_locked_table |= changes[i].outcome == IDENTITY_LOCKED;
        }
    }
    return true;
}

bool replica_identity_set_tables(struct db *db, const char *name, struct table_oids tables,
                                 struct error *err)
{
    struct keyless_table_list keyless = {0};
    bool ok = publication_find_keyless_tables(db, name, &tables, &keyless, err);
    struct identity_change *changes = mem_alloc_zeroed(keyless.count + 1, sizeof *changes);

    for (size_t i = 0; i < keyless.count; i++)
        changes[i] =
            (struct identity_change){.oid = keyless.items[i].oid, .name = keyless.items[i].name};
    ok = ok && run_changes(db, name, changes, keyless.count, MAX_ROUNDS, err);
    for (size_t i = 0; ok && i < keyless.count; i++)
        if (changes[i].outcome == IDENTITY_LOCKED)
            ok = error_set(err, STATUS_RETRY,
                           "could not set REPLICA IDENTITY FULL on table %s: another session is "
                           "using it",
                           changes[i].name);
    free(changes);
    keyless_table_list_release(&keyless);
    return ok;
}

/* Updates the tree and the items of `plan` for the outcomes in `changes_by_oid`. */
static void update_plan(struct publication_plan *plan, const struct map *changes_by_oid)
{
    for (size_t i = 0; i < plan->tree.count; i++) {
        const struct identity_change *change =
            map_get(changes_by_oid, MAP_KEY(plan->tree.nodes[i].oid));

        if (change && change->outcome == IDENTITY_SET)
            plan->tree.nodes[i].identity_fix = NULL;
    }
    publication_tree_update_flags(&plan->tree);
    publication_plan_compute(plan);
    for (size_t i = 0; i < plan->count; i++) {
        struct publication_plan_item *item = &plan->items[i];
        const struct identity_change *change = map_get(changes_by_oid, MAP_KEY(item->node->oid));

        if (item->is_keyless && change && change->outcome == IDENTITY_LOCKED) {
            item->reason = "it has no usable replica identity, and another session is using it";
            item->is_retryable = true;
        }
    }
}

bool replica_identity_set_planned(struct db *db, const char *name, struct publication_plan *plan,
                                  const struct selection *selection, bool may_wait,
                                  struct error *err)
{
    struct identity_change *changes = mem_alloc_zeroed(plan->count + 1, sizeof *changes);
    struct map changes_by_oid = {0};
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        if (!item->is_keyless || !item->node->is_owned ||
            !selection_matches(selection, item->root_schema, item->root_table))
            continue;
        changes[count] = (struct identity_change){.oid = item->node->oid, .name = item->name};
        *map_put(&changes_by_oid, MAP_KEY(item->node->oid)) = &changes[count++];
    }

    bool ok = run_changes(db, name, changes, count, may_wait ? MAX_ROUNDS : 1, err);

    if (ok && count)
        update_plan(plan, &changes_by_oid);
    map_release(&changes_by_oid);
    free(changes);
    return ok;
}
