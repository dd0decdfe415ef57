/* Parses the `data` column of a row in Debezium's signal table. */
#ifndef PGCDC_CAPTURE_BACKFILL_SIGNAL_JSON_H
#define PGCDC_CAPTURE_BACKFILL_SIGNAL_JSON_H

#include "base/buf.h"

/* Starts zeroed, and owns its pointers. */
struct signal_data {
    char **collections; /* `data-collections`; NULL for an element that is not a string */
    size_t collection_count;
    bool has_condition; /* it has an additional SQL condition */
};

/* Fills the zeroed `data`. Returns false if `json` is not a JSON object or array. */
bool signal_json_decode(struct span json, struct signal_data *data);
/* Frees the contents of `data`, and zeroes it. */
void signal_data_release(struct signal_data *data);

#endif
