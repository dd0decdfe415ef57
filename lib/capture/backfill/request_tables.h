/* Looks up the tables that a backfill request names. */
#ifndef PGCDC_CAPTURE_BACKFILL_REQUEST_TABLES_H
#define PGCDC_CAPTURE_BACKFILL_REQUEST_TABLES_H

#include "capture/backfill/request.h"
#include "pg/catalog.h"

/*
 * Sets *tables to a list that includes each table of `catalog` that `request` names. For a short
 * request the time does not depend on the size of the catalog. The caller releases *tables.
 */
bool request_tables_look_up(struct catalog *catalog, const struct backfill_request *request,
                            struct table_identity_list *tables, struct error *err);

#endif
