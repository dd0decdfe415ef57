/* pgcdc-slot create --print-sql. */
#ifndef PGCDC_TOOLS_SLOT_SCRIPT_H
#define PGCDC_TOOLS_SLOT_SCRIPT_H

#include "tools/slot/command.h"
#include "tools/slot/scope.h"

/* Prints the SQL that sets up the role, the publication and the slot for `tables`. */
bool script_print(struct db *db, const struct slot_request *request, const struct scope *tables,
                  struct error *err);

#endif
