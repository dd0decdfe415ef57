/* The two tables that pgcdc-schema keeps in the target's schema pgcdc. */
#ifndef PGCDC_TOOLS_SCHEMA_RECORDS_H
#define PGCDC_TOOLS_SCHEMA_RECORDS_H

#include "tools/schema/catalog.h"

/* The records of one source in one target. Both members are borrowed. */
struct schema_records {
    struct db *target;
    const char *source_id; /* the source's system identifier and database, and --map */
};

/* Creates the tables if they are missing. */
bool schema_records_create_tables(struct db *target, struct error *err);

/* Sets is_recorded on the objects of `catalog`, the target's, that pgcdc-schema created. */
bool schema_records_mark_objects(const struct schema_records *records,
                                 struct schema_catalog *catalog, struct error *err);
/* Replaces the records with the current OIDs and definitions of the is_recorded objects. */
bool schema_records_store_objects(const struct schema_records *records,
                                  const struct schema_catalog *catalog, struct error *err);
/* Records that the object `key` is about to be created, so that a crash cannot orphan it. */
bool schema_records_add_intent(const struct schema_records *records, const char *key,
                               struct error *err);
/* Deletes the intent for an object whose creation failed. */
bool schema_records_remove_intent(const struct schema_records *records, const char *key,
                                  struct error *err);

/*
 * Stores `objects` as the source's objects that wait for the pipeline. Sets first_seen_lsns[i] to
 * the LSN at which an earlier call stored objects->items[i], or else to `lsn`.
 */
bool schema_records_update_pending(const struct schema_records *records,
                                   const struct schema_object_list *objects, lsn_t lsn,
                                   lsn_t *first_seen_lsns, struct error *err);

/* Commits a write synchronously, which makes the earlier, asynchronous commits durable. */
bool schema_records_flush(struct db *target, struct error *err);

#endif
