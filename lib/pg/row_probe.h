/*
 * Reads a few rows of recently rewritten or attached tables, for evidence that the catalog lacks.
 * Private to lib/pg. A probe never waits for a lock, and holds one only briefly. A table that
 * cannot be probed has no evidence, so a sink copies it again.
 */
#ifndef PGCDC_PG_ROW_PROBE_H
#define PGCDC_PG_ROW_PROBE_H

#include "base/map.h"
#include "model/table_schema.h"
#include "pg/db.h"

/*
 * An SQL condition: the partition c, whose pg_inherits row is i, was never attached. ATTACH
 * rewrites the pg_attribute row of every user column, so one that is as old as a system column's is
 * proof.
 *
 * WAL replay, after a crash or on a standby, resets command ids to 0. So equal ids of 0 count only
 * if the rows are in the order of their creation: in one page, or else while the ids of c and i
 * are intact. With EXISTS instead of count(), the planner would take quadratic time.
 */
#define SQL_IS_CREATED_AS_PARTITION                                                                \
    "(SELECT count(*) > 0 FROM pg_attribute s, LATERAL (SELECT xmin, cmin, ctid FROM pg_attribute" \
    "  WHERE attrelid = s.attrelid AND attnum > 0 AND NOT attislocal OFFSET 0) a"                  \
    " WHERE s.attrelid = c.oid AND s.attnum = -1 AND a.xmin = s.xmin AND a.cmin = s.cmin"          \
    "  AND (s.cmin::text <> '0' OR a.ctid < s.ctid AND ("                                          \
    "   (a.ctid::text::point)[0] = (s.ctid::text::point)[0]"                                       \
    "   OR '0' NOT IN (c.cmin::text, i.cmin::text))))"

/* A zeroed struct has no results. The members are private. */
struct row_probes {
    struct map samples_by_oid;
    struct map attached_empty_oids;
    struct arena arena;
};

/* Probes the tables whose DDL a slot has yet to pass, in the caller's REPEATABLE READ transaction.
 */
bool row_probes_run(struct row_probes *probes, struct db *db, struct error *err);
/* Frees the contents of `probes`. */
void row_probes_release(struct row_probes *probes);

/* Returns an old row of the table or leaf `oid`, with the attnums of its root; or NULL. */
const struct row_sample *row_probes_find_sample(const struct row_probes *probes, uint32_t oid);
/* Returns true if the leaf `oid` has no row from before it was attached. */
bool row_probes_was_attached_empty(const struct row_probes *probes, uint32_t oid);

#endif
