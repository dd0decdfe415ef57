/* Parses pg_snapshot values, and tests transactions for visibility. */
#include "pg/mvcc_snapshot.h"

#include <stdlib.h>

#include "base/units.h"

/* Parses one xid8 and skips the separator after it. The epoch is dropped, as it is in the WAL. */
static bool parse_xid(const char **text, uint32_t *xid)
{
    size_t len = strcspn(*text, ":,");
    uint64_t full_xid;

    if (!parse_u64((struct span){*text, len}, &full_xid))
        return false;
    *xid = (uint32_t)full_xid;
    *text += len + ((*text)[len] != '\0');
    return true;
}

bool mvcc_snapshot_parse(struct mvcc_snapshot *snapshot, const char *text, struct error *err)
{
    const char *rest = text;
    bool ok = parse_xid(&rest, &snapshot->xmin) && parse_xid(&rest, &snapshot->xmax);

    for (snapshot->running_count = 0; ok && *rest; snapshot->running_count++) {
        snapshot->running_xids = mem_grow(snapshot->running_xids, &snapshot->running_capacity,
                                          snapshot->running_count + 1, sizeof(uint32_t));
        ok = parse_xid(&rest, &snapshot->running_xids[snapshot->running_count]);
    }
    return ok ||
           error_set(err, STATUS_PERMANENT, "cannot parse the server's snapshot \"%s\"", text);
}

bool mvcc_snapshot_is_visible(const struct mvcc_snapshot *snapshot, uint32_t xid)
{
    /* Transaction IDs wrap around, and those in use are never 2^31 apart. */
    if ((int32_t)(xid - snapshot->xmax) >= 0)
        return false;
    for (size_t i = 0; i < snapshot->running_count; i++)
        if (snapshot->running_xids[i] == xid)
            return false;
    return true;
}

void mvcc_snapshot_release(struct mvcc_snapshot *snapshot)
{
    free(snapshot->running_xids);
    *snapshot = (struct mvcc_snapshot){0};
}
