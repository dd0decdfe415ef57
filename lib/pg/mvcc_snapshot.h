/* The server's MVCC snapshots: which committed transactions are visible in one. No I/O. */
#ifndef PGCDC_PG_MVCC_SNAPSHOT_H
#define PGCDC_PG_MVCC_SNAPSHOT_H

#include <stdint.h>

#include "base/error.h"

/* A parsed pg_snapshot value. Starts zeroed. */
struct mvcc_snapshot {
    uint32_t xmin;
    uint32_t xmax;
    uint32_t *running_xids;
    size_t running_count;
    size_t running_capacity;
};

/* Parses the text of pg_current_snapshot(), and replaces the contents of `snapshot`. */
bool mvcc_snapshot_parse(struct mvcc_snapshot *snapshot, const char *text, struct error *err);
/* Returns true if the committed top-level transaction `xid` is visible in `snapshot`. */
bool mvcc_snapshot_is_visible(const struct mvcc_snapshot *snapshot, uint32_t xid);
/* Frees the contents of `snapshot`, and zeroes it. */
void mvcc_snapshot_release(struct mvcc_snapshot *snapshot);

#endif
