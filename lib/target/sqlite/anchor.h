/* Detects tables that another program dropped and created again, as a restore from a dump does.
 * SQLite gives a table no identifier, but sqlite_schema lists tables in the order of their
 * creation, and VACUUM, backups and a dump of the whole file keep that order. The empty table
 * pgcdc_anchor is created again after each table that pgcdc creates or adopts. So a table of a feed
 * that follows the anchor has been recreated. */
#ifndef PGCDC_TARGET_SQLITE_ANCHOR_H
#define PGCDC_TARGET_SQLITE_ANCHOR_H

#include "target/sqlite/sqlite_target.h"

#define SQL_CREATE_ANCHOR "CREATE TABLE IF NOT EXISTS pgcdc_anchor (unused)"
#define SQL_MOVE_ANCHOR "DROP TABLE IF EXISTS pgcdc_anchor; " SQL_CREATE_ANCHOR

/* Marks stale, in the stored ledgers of all feeds, the tables that another program has recreated.
 */
bool anchor_mark_recreated_tables(struct sqlite_target *sqlite, struct error *err);
/* Records that the existing table `name` is the one that pgcdc writes. */
bool anchor_adopt_table(struct sqlite_target *sqlite, const char *name, struct error *err);

#endif
