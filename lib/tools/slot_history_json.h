/* The file format of a slot history: a JSON object with a member for each slot. */
#ifndef PGCDC_TOOLS_SLOT_HISTORY_JSON_H
#define PGCDC_TOOLS_SLOT_HISTORY_JSON_H

#include "tools/slot_history.h"

/* Reads the entries of an empty `history` from its file. An unreadable file counts as empty. */
void slot_history_json_read(struct slot_history *history);
/* Appends the contents of the file for `history`. */
void slot_history_json_write(const struct slot_history *history, struct buf *out);

#endif
