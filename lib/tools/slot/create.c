/* pgcdc-slot create. The publication comes first, since a slot reads the catalog as of its WAL. */
#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/publication_sync.h"
#include "pg/replica_identity.h"
#include "pg/slot.h"
#include "tools/slot/command.h"
#include "tools/slot/scope.h"
#include "tools/slot/script.h"
#include "tools/slot/tables.h"

enum { WAIT_NOTICE_DELAY_MS = 3000, SLOT_RELEASE_TIMEOUT_MS = 5000, FAILOVER_VERSION = 170000 };

struct slot_creation {
    struct db *db;
    const struct slot_request *request;
    struct scope scope;
    struct publication_plan plan;
    bool has_created_publication;
};

/* Drops the publication `name` if pgcdc created it and no slot reads it, as after a killed create
 * or a slot dropped with SQL. Refuses any other publication of that name. */
static bool drop_orphaned_publication(struct db *db, const char *name, struct error *err)
{
    struct publication existing;
    struct buf readers = {0};
    bool ok = publication_read(db, name, &existing, err) &&
              (!existing.is_managed || scope_add_reader_slots(db, name, &readers, err));
    bool is_in_use = !existing.is_managed || readers.len > 0;

    buf_release(&readers);
    if (!ok || !existing.exists)
        return ok;
    if (!is_in_use)
        return publication_drop(db, name, err);
    error_set(err, STATUS_PERMANENT, "publication \"%s\" already exists", name);
    return error_hint(err, "Use it as it is with --publication %s, or choose another name.", name);
}

/* Refuses a role that owns none of the selected tables. Keyless tables can be fixed later. */
static bool check_ownership(const struct publication_plan *plan, struct error *err)
{
    const char *unowned_table = NULL;

    for (size_t i = 0; i < plan->count; i++) {
        if (plan->items[i].node->is_owned)
            return true;
        unowned_table = unowned_table ? unowned_table : plan->items[i].name;
    }
    if (!unowned_table)
        return true;
    error_set(err, STATUS_PERMANENT, "this role owns none of the selected tables, such as %s",
              unowned_table);
    return error_hint(err, "Connect as their owner, or give the output of --print-sql to a DBA.");
}

/* Alters and adds the keyless tables that the new publication has left out. */
static bool publish_keyless_tables(struct slot_creation *creation, struct error *err)
{
    const char *name = creation->request->name;

    return record_identity_full(creation->db, name, err) &&
           publication_plan_read(creation->db, name, NULL, &creation->plan, err) &&
           publication_sync_apply(
               creation->db, name, &creation->plan,
               &(struct publication_sync_options){.lock_timeout_ms = SYNC_WAIT_FOREVER}, err);
}

static bool create_publication(struct slot_creation *creation, struct error *err)
{
    const struct slot_request *request = creation->request;

    if (!drop_orphaned_publication(creation->db, request->name, err))
        return false;
    if (request->set_identity_full && !selection_is_rule(&request->selection) &&
        !replica_identity_set_tables(creation->db, NULL, scope_get_oids(&creation->scope), err))
        return false;
    creation->has_created_publication = true;
    return publication_sync_create(creation->db, request->name, request->name, &request->selection,
                                   request->allow_no_identity, &creation->plan, err) &&
           check_ownership(&creation->plan, err) &&
           (!request->set_identity_full || publish_keyless_tables(creation, err));
}

static bool log_wait_notice(void *context, struct error *err)
{
    int64_t *notice_due_ms = context;

    (void)err;
    if (clock_get_monotonic_ms() >= *notice_due_ms) {
        log_notice("waiting for the open write transactions of the cluster to end");
        *notice_due_ms = INT64_MAX;
    }
    return true;
}

static bool create_slot(const struct slot_creation *creation, struct error *err)
{
    int64_t notice_due_ms = clock_get_monotonic_ms() + WAIT_NOTICE_DELAY_MS;

    wait_set_periodic_callback(log_wait_notice, &notice_due_ms);

    bool ok = slot_create(creation->db, creation->request->name,
                          slot_request_get_flags(creation->request), NULL, err);
    wait_set_periodic_callback(NULL, NULL);
    return ok;
}

/* The cancelled statement may still hold the slot, or may have finished it after all. */
static bool drop_slot_if_created(struct db *db, const char *name, struct error *err)
{
    return slot_drop_when_inactive(db, name, SLOT_RELEASE_TIMEOUT_MS, err) ||
           error_has_sqlstate(err, "42704");
}

/* Drops what was created. Uses a new connection, since the first may be broken or cancelling. */
static void roll_back_creation(const struct slot_creation *creation, const struct error *cause)
{
    const char *name = creation->request->name;
    struct error err = {0};
    struct publication existing = {0};

    signals_defer();

    struct db *db = db_connect_same_server(creation->db, DB_ORDINARY, &err);
    bool ok = db && (cause->sqlstate[0] || drop_slot_if_created(db, name, &err)) &&
              (!creation->has_created_publication || publication_read(db, name, &existing, &err)) &&
              (!existing.is_managed || publication_drop(db, name, &err));
    if (!ok) {
        error_hint(&err, "Clean up with \"pgcdc-slot drop %s --if-exists\".", name);
        error_warn(&err);
    }
    error_clear(&err);
    db_close(db);
}

static bool log_created_slot(struct slot_creation *creation, struct error *err)
{
    const struct slot_request *request = creation->request;
    const char *name = request->name;

    if (!scope_read(creation->db, NULL, SCOPE_PUBLISHED,
                    request->publication ? request->publication : name, &creation->scope, err))
        return false;
    log_notice("created slot \"%s\" for %zu table%s; it keeps WAL until it is read or dropped",
               name, creation->scope.count, creation->scope.count == 1 ? "" : "s");
    if (request->publication && strcmp(request->publication, name) != 0)
        log_hint("Give pgcdc-stream and pgcdc-snapshot the same --publication.");
    else if (!request->publication && selection_is_rule(&request->selection))
        log_hint("Tables created later are published by pgcdc-stream --snapshot, if its role owns "
                 "them and the publication, or by \"pgcdc-slot sync %s\".",
                 name);
    log_unpublished_tables(&creation->plan, name);
    return true;
}

static bool create_publication_and_slot(struct slot_creation *creation, struct error *err)
{
    const struct slot_request *request = creation->request;
    bool ok = request->publication ? publication_register_slot(creation->db, request->publication,
                                                               request->name, err)
                                   : create_publication(creation, err);

    if (!ok && !creation->has_created_publication)
        return false;
    if (!ok || !create_slot(creation, err)) {
        /* A concurrent creator of a slot with this name relies on the publication. */
        if (!error_has_sqlstate(err, "42710"))
            roll_back_creation(creation, err);
        return false;
    }
    return log_created_slot(creation, err);
}

static bool check_existing_slot(struct db *db, struct slot_request *request,
                                const struct slot *slot, struct error *err)
{
    struct scope unpublished = {0};
    struct publication existing;
    struct buf names = {0};

    if (!request->if_not_exists) {
        error_set(err, STATUS_PERMANENT, "slot \"%s\" already exists", slot->name);
        return error_hint(err, "Keep it with --if-not-exists, or change its tables with "
                               "\"pgcdc-slot add\" and \"pgcdc-slot remove\".");
    }

    char *publication = scope_find_publication(db, slot->name, request->publication, err);
    bool ok =
        publication && slot_check_usable(slot, err) &&
        publication_require(db, publication, &existing, err) &&
        (request->allow_omitted_operations || publication_check_operations(db, publication, err)) &&
        (request->publication ||
         scope_read(db, &request->selection, SCOPE_UNPUBLISHED, publication, &unpublished, err));
    scope_add_names(&names, &unpublished);
    if (ok && unpublished.count > 0) {
        log_warning("slot \"%s\" already exists, without %s", slot->name, buf_get_text(&names));
        log_hint("Publish more tables with \"pgcdc-slot add\".");
    }
    buf_release(&names);
    scope_release(&unpublished);
    free(publication);
    return ok;
}

static bool read_selected_tables(struct slot_creation *creation, struct slot_request *request,
                                 struct error *err)
{
    struct publication existing;

    if (request->publication)
        return publication_require(creation->db, request->publication, &existing, err) &&
               (request->allow_omitted_operations ||
                publication_check_operations(creation->db, request->publication, err)) &&
               scope_read(creation->db, NULL, SCOPE_PUBLISHED, request->publication,
                          &creation->scope, err);
    if (!scope_read(creation->db, &request->selection, SCOPE_ANY, NULL, &creation->scope, err))
        return false;
    return creation->scope.count > 0 || request->all_tables ||
           error_set(err, STATUS_LOCAL, "the options leave no table to publish");
}

bool slot_command_create(struct db *db, struct slot_request *request, struct error *err)
{
    struct slot_creation creation = {.db = db, .request = request};
    struct slot slot = {0};

    if (request->failover && db_get_server_version(db) < FAILOVER_VERSION) {
        error_set(err, STATUS_PERMANENT, "cannot create a failover slot on PostgreSQL %d",
                  db_get_server_version(db) / 10000);
        return error_hint(err, "That needs PostgreSQL 17. Before that, --snapshot=when-needed lets "
                               "pgcdc-stream recover from a failover by copying again.");
    }
    /* Serializes concurrent runs, each of which would drop the other's publication as orphaned. */
    if (!request->print_sql &&
        (!db_execute(db, "SELECT pg_advisory_lock(hashtextextended('pgcdc-slot ' || $1, 0))",
                     DB_ARGS(request->name), err) ||
         !slot_read(db, request->name, &slot, err)))
        return false;
    if (slot.exists)
        return check_existing_slot(db, request, &slot, err);

    bool ok = read_selected_tables(&creation, request, err) &&
              (request->print_sql ? script_print(db, request, &creation.scope, err)
                                  : create_publication_and_slot(&creation, err));
    publication_plan_release(&creation.plan);
    scope_release(&creation.scope);
    return ok;
}
