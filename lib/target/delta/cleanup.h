/* Keeps a table's directory small: checkpoints its log, and deletes the files that have expired. */
#ifndef PGCDC_TARGET_DELTA_CLEANUP_H
#define PGCDC_TARGET_DELTA_CLEANUP_H

#include "target/delta/log.h"

/*
 * Does that if it is due. A file expires `retention_ms` after its removal from the table. `staged`
 * lists files that the log does not name yet.
 */
bool delta_clean_up_table(struct delta_log *log, const struct data_file_list *staged,
                          int64_t retention_ms, struct error *err);
/* Deletes the file `name` of the table's directory. */
bool delta_delete_data_file(const struct delta_log *log, const char *name, struct error *err);

#endif
