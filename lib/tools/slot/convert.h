/* The conversion of a FOR ALL TABLES publication, for pgcdc-slot sync. */
#ifndef PGCDC_TOOLS_SLOT_CONVERT_H
#define PGCDC_TOOLS_SLOT_CONVERT_H

#include "tools/slot/command.h"

/* Replaces the FOR ALL TABLES publication `name` with a table list and a recorded selection. */
bool convert_publication(struct db *db, const char *name, const struct slot_request *request,
                         struct error *err);

#endif
