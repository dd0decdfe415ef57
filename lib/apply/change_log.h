/* A queue of one table's row changes in a spool. A zeroed change log is empty and ready. */
#ifndef PGCDC_APPLY_CHANGE_LOG_H
#define PGCDC_APPLY_CHANGE_LOG_H

#include "apply/row_change.h"
#include "base/spool.h"

struct change_log {
    struct spool spool;
    struct spool_view view;
    uint64_t read_offset;
};

/* Returns the size of the changes that have not been read, in bytes. */
static inline uint64_t change_log_get_size(const struct change_log *log)
{
    return spool_get_size(&log->spool) - log->read_offset;
}

/* Appends `change`, whose rows have `column_count` values. */
bool change_log_append(struct change_log *log, const struct row_change *change, size_t column_count,
                       struct error *err);
/* Sets *commit_lsn to that of the first change. The log must not be empty. */
bool change_log_peek_commit_lsn(struct change_log *log, lsn_t *commit_lsn, struct error *err);
/* Removes the first change and returns it, allocated in `arena`. Returns NULL on failure. */
struct row_change *change_log_read(struct change_log *log, size_t column_count, struct arena *arena,
                                   struct error *err);
void change_log_release(struct change_log *log);

#endif
