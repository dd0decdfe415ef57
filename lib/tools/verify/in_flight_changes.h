/*
 * The changes of one table that the target has not applied yet, read from a temporary copy of the
 * pipeline's slot. A sink is never behind its slot, so a copy that is made before the target is
 * read has every change that the target lacks.
 */
#ifndef PGCDC_TOOLS_VERIFY_IN_FLIGHT_CHANGES_H
#define PGCDC_TOOLS_VERIFY_IN_FLIGHT_CHANGES_H

#include "tools/verify/ranges.h"

/* Manages the temporary copy of a slot. */
struct slot_peeker;

/* Connects to the server of `source`. Returns NULL on failure. The names are borrowed. */
struct slot_peeker *slot_peeker_new(const struct db *source, const char *slot,
                                    const char *publication, struct error *err);
/* Closes the connection, which drops the copy, and frees `peeker`. Accepts NULL. */
void slot_peeker_free(struct slot_peeker *peeker);
/* Copies the slot, unless the present copy is recent enough not to retain much WAL. */
bool slot_peeker_refresh_copy(struct slot_peeker *peeker, struct error *err);
/* Drops the copy, if there is one. */
bool slot_peeker_drop_copy(struct slot_peeker *peeker, struct error *err);

/* A zeroed struct has no changes. */
struct in_flight_changes {
    lsn_t last_commit_lsn;
    bool affects_all_rows; /* because of a truncate, a migration, or too many changed rows */

    /* These are private. */
    struct map effects_by_identity;
    struct arena effects;
    struct buf identity;
};

/* Reads the changes of `schema` that committed at or after `start_lsn` and before `end_lsn`. */
bool in_flight_changes_read(struct in_flight_changes *changes, const struct slot_peeker *peeker,
                            const struct table_schema *schema, lsn_t start_lsn, lsn_t end_lsn,
                            struct error *err);
/* Returns true if applying `changes` may remove `difference`. */
bool in_flight_changes_explain_difference(struct in_flight_changes *changes,
                                          const struct table_schema *schema,
                                          const struct row_difference *difference);
/* Frees the contents of `changes`, and zeroes it. */
void in_flight_changes_release(struct in_flight_changes *changes);

#endif
