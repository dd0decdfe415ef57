/* The records of the key change buffer, and the JSON in which a target stores them. */
#ifndef PGCDC_APPLY_KEY_CHANGE_RECORD_JSON_H
#define PGCDC_APPLY_KEY_CHANGE_RECORD_JSON_H

#include "base/arena.h"
#include "base/error.h"
#include "model/change.h"

enum key_change_record_kind {
    KEY_CHANGE_NO_RECORD,
    KEY_CHANGE_OLD_VALUES,     /* the delete came first; `row` has the values of the old key */
    KEY_CHANGE_WAITING_INSERT, /* the insert came first; `row` has the known values of the new key
                                */
    KEY_CHANGE_CHAINED,        /* the old key is itself a waiting insert, and will pass values on */
};

struct key_change_record {
    enum key_change_record_kind kind;
    struct change_position key_change; /* with seq 0 */
    struct span row;                   /* a JSON object */

    /* Only for a waiting insert. */
    struct change_position row_position; /* of the last change that `row` includes */
    bool is_old_key_unknown;             /* the target had no row or tombstone for the old key */
    bool has_next_key_change;            /* the row has left the new key too */
    struct change_position next_key_change;
};

/* Parses the stored `text`, and allocates record->row in `arena`. */
bool key_change_record_parse(struct key_change_record *record, struct span text,
                             struct arena *arena, struct error *err);
/* Appends the stored form of `record`. */
void key_change_record_write(const struct key_change_record *record, struct buf *out);

#endif
