/* For a stream without -S: a temporary slot, and a publication with the same name and lifetime. */
#ifndef PGCDC_CAPTURE_STREAM_TEMPORARY_SLOT_H
#define PGCDC_CAPTURE_STREAM_TEMPORARY_SLOT_H

#include "capture/stream/source.h"

/* Starts zeroed. The members are private. */
struct temporary_slot {
    char name[SLOT_TEXT_SIZE];
    bool has_publication;
};

/* Creates the slot and, without --publication, its publication, and makes `source` read them. */
bool temporary_slot_create(struct temporary_slot *slot, struct source *source,
                           const struct stream_options *options, struct error *err);
/* Drops the publication over a new connection, or logs a warning. The server drops the slot. */
void temporary_slot_drop_publication(const struct temporary_slot *slot,
                                     const struct db_address *address);

#endif
