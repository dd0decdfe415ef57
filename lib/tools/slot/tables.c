/* pgcdc-slot add, remove and sync: they edit a publication's tables and its recorded selection. */
#include "tools/slot/tables.h"

#include <stdlib.h>

#include "base/log.h"
#include "pg/publication_sync.h"
#include "pg/replica_identity.h"
#include "tools/slot/convert.h"

/* Longer than the default deadlock_timeout, after which the server cancels an autovacuum. */
enum { LOCK_TIMEOUT_MS = 2000 };

static bool check_role_exists(struct db *db, const char *role, struct error *err)
{
    struct db_result *result =
        db_query(db, "SELECT FROM pg_roles WHERE rolname = $1", DB_ARGS(role), err);
    bool ok = result && (db_get_row_count(result) > 0 ||
                         error_set(err, STATUS_LOCAL, "role \"%s\" does not exist", role));

    db_result_free(result);
    return ok;
}

/* Checks the request's slot and role, binds its selection, and reads the slot's publication.
 * Returns the publication's name, which the caller frees, or NULL on failure. */
static char *open_slot_publication(struct db *db, struct slot_request *request,
                                   struct publication *publication, struct error *err)
{
    struct slot slot;

    /* A lost slot may have its tables changed before it is recreated. */
    if (!slot_read(db, request->name, &slot, err) ||
        !((slot.is_lost && slot.is_in_current_database) || slot_check_usable(&slot, err)) ||
        (request->role && !check_role_exists(db, request->role, err)))
        return NULL;

    char *name = scope_find_publication(db, request->name, request->publication, err);
    if (name && publication_require(db, name, publication, err) &&
        (request->selection.is_bound || selection_bind(&request->selection, db, err)))
        return name;
    free(name);
    return NULL;
}

void log_unpublished_tables(const struct publication_plan *plan, const char *slot)
{
    size_t count = 0;
    bool has_keyless_table = false;

    for (size_t i = 0; i < plan->count; i++) {
        has_keyless_table |= plan->items[i].is_keyless;
        if (plan->items[i].reason) {
            plan_item_log_warning(&plan->items[i]);
            count++;
        }
    }
    if (has_keyless_table && !plan->selection.sets_identity_full)
        log_hint(
            "\"pgcdc-slot sync %s --set-identity-full\" sets REPLICA IDENTITY FULL on these and on "
            "future tables without a key, and publishes them.",
            slot);
    if (count > 0)
        log_hint("Once the cause is fixed, \"pgcdc-slot sync %s\" publishes a table. To leave it "
                 "out without a warning, use \"pgcdc-slot remove %s -t TABLE\".",
                 slot, slot);
}

/* Applies `plan` and logs the result. A table that stays locked is STATUS_RETRY. */
static bool apply_plan(struct db *db, const char *publication, const char *slot,
                       struct publication_plan *plan, struct error *err)
{
    const struct publication_plan_item *retryable_item = NULL;
    const struct publication_plan_item *write_breaking_item = NULL;
    bool has_added = false;

    if (!publication_sync_apply(
            db, publication, plan,
            &(struct publication_sync_options){.lock_timeout_ms = LOCK_TIMEOUT_MS}, err))
        return false;
    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        plan_item_log_change(item, publication);
        has_added |= item->is_done && item->action == PLAN_ADD;
        retryable_item = item->is_retryable ? item : retryable_item;
        write_breaking_item = plan_item_breaks_writes(item) ? item : write_breaking_item;
    }
    if (has_added)
        log_hint("pgcdc-stream --snapshot copies the rows that are there already.");
    log_unpublished_tables(plan, slot);
    if (retryable_item)
        return error_set(err, STATUS_RETRY,
                         "could not change publication \"%s\" for table %s: another session is "
                         "using it",
                         publication, retryable_item->name);
    if (!write_breaking_item)
        return true;
    error_set(err, STATUS_PERMANENT, "cannot remove table %s from publication \"%s\"",
              write_breaking_item->name, publication);
    return error_hint(err, "Give it a replica identity, or drop it from the publication.");
}

struct publication_edit {
    struct db *db;
    struct slot_request *request;
    char *name; /* of the publication */
    struct publication publication;
    struct publication_plan plan;
    struct scope scope;
    struct buf names;
};

static bool read_unpublished_tables(struct publication_edit *edit, struct error *err)
{
    if (!scope_read(edit->db, &edit->request->selection, SCOPE_UNPUBLISHED, edit->name,
                    &edit->scope, err))
        return false;
    scope_add_names(&edit->names, &edit->scope);
    return true;
}

static void release_edit(struct publication_edit *edit)
{
    free(edit->name);
    publication_plan_release(&edit->plan);
    scope_release(&edit->scope);
    buf_release(&edit->names);
}

static bool begin_edit_transaction(struct publication_edit *edit, struct error *err)
{
    struct publication_plan *plan = &edit->plan;

    if (!publication_sync_begin(edit->db, edit->name, SYNC_WAIT_FOREVER, err) ||
        !publication_plan_read_state(edit->db, edit->name, edit->request->role, plan, err))
        return false;
    /* Without a recorded selection, a keyless table may have been published on purpose. */
    FOR_EACH_ROOT (root, &plan->tree)
        if (!plan->selection_text && root->has_listed_node && root->has_keyless_leaf)
            recorded_selection_set_policy(&plan->selection, root, POLICY_INCLUDE_KEYLESS);
    return true;
}

/* Stores the recorded selection, but never in a publication that pgcdc did not create. */
static bool save_selection(struct publication_edit *edit, struct error *err)
{
    struct publication_plan *plan = &edit->plan;

    if (!edit->publication.is_managed)
        return true;

    char *text = recorded_selection_format(&plan->selection);
    bool is_unchanged = plan->selection_text && strcmp(text, plan->selection_text) == 0;

    free(plan->selection_text);
    plan->selection_text = text;
    return is_unchanged || publication_write_selection(edit->db, edit->name, text, err);
}

/* Refuses a table that the pipeline's role cannot read, at whose snapshot a stream would fail. */
static bool check_tables_readable(const struct publication_edit *edit, struct error *err)
{
    FOR_EACH_ROOT (root, &edit->plan.tree) {
        if (root->has_listed_node ||
            !selection_matches(&edit->request->selection, root->schema, root->table))
            continue;
        for (const struct publication_tree_node *node = root; node < root->end; node++) {
            if (node->denied_role && (node->is_leaf || root->end == root + 1)) {
                error_set(err, STATUS_PERMANENT, "cannot publish table %s: role %s cannot read it",
                          node->name, node->denied_role);
                error_detail(err, "A pipeline with that role would stop at the table's snapshot.");
                return error_hint(err,
                                  "If the pipeline has another role, name it with --role. "
                                  "Otherwise run this:\n  %s",
                                  node->privilege_fix);
            }
        }
    }
    return true;
}

static bool add_named_tables(struct publication_edit *edit, struct error *err)
{
    struct table_oids oids = scope_get_oids(&edit->scope);
    bool needs_identity = edit->publication.needs_identity && !edit->request->allow_no_identity;

    return (!needs_identity || publication_check_identity(edit->db, edit->name, &oids, err)) &&
           check_tables_readable(edit, err) &&
           publication_add_tables(edit->db, edit->name, oids, err);
}

static bool add_tables(struct publication_edit *edit, struct error *err)
{
    const struct slot_request *request = edit->request;
    bool is_rule = selection_is_rule(&request->selection);

    if (request->set_identity_full && !is_rule &&
        !replica_identity_set_tables(edit->db, edit->name, scope_get_oids(&edit->scope), err))
        return false;

    bool ok = begin_edit_transaction(edit, err) && (is_rule || add_named_tables(edit, err));

    if (request->all_tables || request->set_identity_full)
        edit->plan.selection.sets_identity_full = request->set_identity_full;
    if (ok)
        recorded_selection_include(&edit->plan.selection, &edit->plan.tree, &request->selection,
                                   request->allow_no_identity);
    if (!publication_sync_end(edit->db, ok && save_selection(edit, err), err))
        return false;
    if (is_rule) {
        publication_plan_compute(&edit->plan);
        return apply_plan(edit->db, edit->name, request->name, &edit->plan, err) &&
               (edit->publication.is_owned || edit->scope.count == 0 ||
                error_set(err, STATUS_PERMANENT, "this role does not own publication \"%s\"",
                          edit->name));
    }
    if (edit->scope.count > 0) {
        log_notice("publication \"%s\" now has %s", edit->name, buf_get_text(&edit->names));
        log_hint("pgcdc-stream --snapshot copies the rows that are there already.");
    } else {
        log_verbose("publication \"%s\" has those tables already", edit->name);
    }
    return true;
}

bool slot_command_add(struct db *db, struct slot_request *request, struct error *err)
{
    struct publication_edit edit = {.db = db, .request = request};

    edit.name = open_slot_publication(db, request, &edit.publication, err);

    bool ok = edit.name && read_unpublished_tables(&edit, err);
    if (ok && !edit.publication.has_all_tables)
        ok = add_tables(&edit, err);
    else if (ok)
        ok = publication_add_tables(db, edit.name, scope_get_oids(&edit.scope), err);
    release_edit(&edit);
    return ok;
}

/* Drops each listed root and partition. A table that is only selected needs no statement. */
static bool drop_tables(struct publication_edit *edit, struct error *err)
{
    const struct publication_plan *plan = &edit->plan;
    uint32_t *oids = mem_alloc_zeroed(plan->tree.count + 1, sizeof *oids);
    size_t count = 0;

    FOR_EACH_ROOT (root, &plan->tree) {
        if (!selection_matches(&edit->request->selection, root->schema, root->table) ||
            (!root->has_listed_node &&
             recorded_selection_get_policy(&plan->selection, root) < POLICY_INCLUDE))
            continue;
        buf_printf(&edit->names, "%s%s", edit->names.len ? ", " : "", root->name);
        for (const struct publication_tree_node *node = root; node < root->end; node++)
            if (node->is_listed)
                oids[count++] = node->oid;
    }

    bool ok =
        publication_remove_tables(edit->db, edit->name, (struct table_oids){oids, count}, err);
    free(oids);
    return ok && (edit->names.len > 0 ||
                  error_set(err, STATUS_LOCAL, "publication \"%s\" lists none of those tables",
                            edit->name));
}

static bool remove_tables(struct publication_edit *edit, struct error *err)
{
    if (edit->publication.has_all_tables) {
        error_set(err, STATUS_PERMANENT, "cannot remove a table from \"%s\": it is FOR ALL TABLES",
                  edit->name);
        return error_hint(err,
                          "Replace it with a table list: \"pgcdc-slot sync %s --all-tables\". "
                          "Or leave the table out with -T of pgcdc-stream.",
                          edit->request->name);
    }

    bool ok = begin_edit_transaction(edit, err) && drop_tables(edit, err);
    if (ok)
        recorded_selection_exclude(&edit->plan.selection, &edit->plan.tree,
                                   &edit->request->selection);
    return publication_sync_end(edit->db, ok && save_selection(edit, err), err);
}

bool slot_command_remove(struct db *db, struct slot_request *request, struct error *err)
{
    struct publication_edit edit = {.db = db, .request = request};

    edit.name = open_slot_publication(db, request, &edit.publication, err);

    bool ok = edit.name && remove_tables(&edit, err);
    if (ok)
        log_notice("publication \"%s\" no longer has %s; a target keeps the rows", edit.name,
                   buf_get_text(&edit.names));
    release_edit(&edit);
    return ok;
}

static bool check_publication_owner(const struct publication_plan *plan, const char *name,
                                    struct error *err)
{
    if (plan->publication.is_owned && plan->publication.is_on_primary)
        return true;
    error_set(err, STATUS_PERMANENT, "cannot change publication \"%s\": %s", name,
              plan->publication.is_owned ? "this server is a standby"
                                         : "this role does not own it");
    return error_hint(err,
                      "Connect to the primary as the owner of the publication and its tables.");
}

bool record_identity_full(struct db *db, const char *name, struct error *err)
{
    struct publication_plan plan = {0};
    bool ok = publication_sync_begin(db, name, SYNC_WAIT_FOREVER, err) &&
              publication_plan_read(db, name, NULL, &plan, err);

    if (ok && plan.selection_text && !plan.selection.sets_identity_full) {
        plan.selection.sets_identity_full = true;

        char *text = recorded_selection_format(&plan.selection);

        ok = check_publication_owner(&plan, name, err) &&
             publication_write_selection(db, name, text, err);
        free(text);
    }
    publication_plan_release(&plan);
    return publication_sync_end(db, ok, err);
}

static bool sync_tables(struct db *db, const char *name, const struct slot_request *request,
                        struct error *err)
{
    struct publication_plan plan = {0};
    bool ok = (!request->set_identity_full || record_identity_full(db, name, err)) &&
              publication_plan_read(db, name, request->role, &plan, err);

    if (ok && !plan.selection_text && !plan.publication.has_all_tables) {
        log_notice("publication \"%s\" has no recorded selection", name);
        if (plan.publication.is_managed)
            log_hint("Record one with \"pgcdc-slot add %s\" and --all-tables or -n.",
                     request->name);
    }
    ok = ok && (!plan.selection_text || (check_publication_owner(&plan, name, err) &&
                                         apply_plan(db, name, request->name, &plan, err)));
    publication_plan_release(&plan);
    return ok;
}

bool slot_command_sync(struct db *db, struct slot_request *request, struct error *err)
{
    struct publication publication;
    char *name = open_slot_publication(db, request, &publication, err);
    bool ok;

    if (!name)
        return false;
    if (!publication.has_all_tables) {
        ok = request->all_tables ? slot_command_add(db, request, err)
                                 : sync_tables(db, name, request, err);
    } else if (publication.is_managed || request->all_tables) {
        ok = convert_publication(db, name, request, err) && sync_tables(db, name, request, err);
    } else {
        log_notice("publication \"%s\" is FOR ALL TABLES, and pgcdc did not create it", name);
        log_hint("Add --all-tables to replace it with a table list.");
        ok = true;
    }
    free(name);
    return ok;
}
