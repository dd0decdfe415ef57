/* Creates and drops the temporary slot and publication of a stream without -S. */
#include "capture/stream/temporary_slot.h"

#include "base/wait.h"
#include "pg/publication_sync.h"

#define NAME_PREFIX "pgcdc_watch_"

/* A publication exists before its slot, so the walsender's PID in its name shows if it is in use.
 */
static const char SQL_ORPHANED_PUBLICATIONS[] =
    "SELECT pubname FROM pg_publication p WHERE pubname ~ '^" NAME_PREFIX "[0-9]+_[0-9]+$'"
    " AND " SQL_PUBLICATION_SLOTS " = ARRAY[pubname::text] AND pg_has_role(pubowner, 'USAGE')"
    " AND split_part(pubname, '_', 3) NOT IN (SELECT pid::text FROM pg_stat_activity)";

/* Drops the publications of earlier runs that were killed. */
static bool drop_orphaned_publications(struct db *db, struct error *err)
{
    struct db_result *result = db_query(db, SQL_ORPHANED_PUBLICATIONS, DB_NO_ARGS, err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        if (!publication_drop(db, db_get_text(result, row, 0), err))
            error_warn(err);
    db_result_free(result);
    return true;
}

/* The tables of --schema that cannot be published are left to the publication monitor to report. */
static bool create_publication(struct temporary_slot *slot, struct db *db,
                               const struct selection *selection, struct error *err)
{
    struct publication_plan plan = {0};
    bool ok = publication_sync_create(db, slot->name, slot->name, selection, false, &plan, err);

    slot->has_publication = plan.publication.exists || err->interrupted;
    publication_plan_release(&plan);
    return ok;
}

bool temporary_slot_create(struct temporary_slot *slot, struct source *source,
                           const struct stream_options *options, struct error *err)
{
    struct db *replication_db = source_get_replication_db(source);
    struct db *db = source_acquire_sql_db(source, err);
    struct publication publication;

    if (!db)
        return false;
    snprintf(slot->name, sizeof slot->name, NAME_PREFIX "%d_%" PRId64,
             db_get_backend_pid(replication_db), clock_get_wall_ms());
    source_set_slot(source, slot->name, options->publication ? options->publication : slot->name);

    bool has_publication = options->publication
                               ? publication_require(db, options->publication, &publication, err)
                               : drop_orphaned_publications(db, err) &&
                                     create_publication(slot, db, &options->selection, err);

    return has_publication && slot_create(replication_db, slot->name, SLOT_TEMPORARY, NULL, err);
}

void temporary_slot_drop_publication(const struct temporary_slot *slot,
                                     const struct db_address *address)
{
    struct error err = {0};

    if (!slot->has_publication)
        return;

    struct db *db = db_connect(address, DB_ORDINARY, &err);

    if (!db || !publication_drop(db, slot->name, &err)) {
        error_context(&err, "publication \"%s\" is left for the next run to drop", slot->name);
        error_warn(&err);
    }
    db_close(db);
}
