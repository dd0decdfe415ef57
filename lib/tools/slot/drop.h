/* The cleanup after pgcdc-slot drop and pgcdc-slot prune. */
#ifndef PGCDC_TOOLS_SLOT_DROP_H
#define PGCDC_TOOLS_SLOT_DROP_H

#include "pg/slot.h"

/* Drops the publications that pgcdc created for the dropped `slot`, unless others may read them. */
bool drop_slot_publications(struct db *db, const struct slot *slot, struct error *err);

#endif
