/* The report of unpublished tables, which pgcdc-slot create shares with add and sync. */
#ifndef PGCDC_TOOLS_SLOT_TABLES_H
#define PGCDC_TOOLS_SLOT_TABLES_H

#include "pg/publication_plan.h"

/* Logs a warning for each selected table that is not published, and a hint about the fix. */
void log_unpublished_tables(const struct publication_plan *plan, const char *slot);
/* Records --set-identity-full in the selection of the publication `name`, if it has one. */
bool record_identity_full(struct db *db, const char *name, struct error *err);

#endif
