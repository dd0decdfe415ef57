/*
 * The output file of -f, which acts as its own sink. Its ledger is computed from its events: from
 * those that the stream adds to the output, once they are written, and at start-up from the lines
 * of the existing file. Both go through the same code, so a restart finds the same ledger.
 */
#ifndef PGCDC_CAPTURE_STREAM_OUTPUT_FILE_H
#define PGCDC_CAPTURE_STREAM_OUTPUT_FILE_H

#include "capture/stream/stream.h"
#include "state/ledger.h"

struct output_file;

/*
 * Creates or opens options->path, locks it and reads it, without modifying it. `output` is
 * borrowed; the caller initializes it with the file's descriptor. Returns NULL on failure.
 */
struct output_file *output_file_open(const struct stream_options *options,
                                     const struct event_output *output, struct error *err);
/* Closes and frees `file`, which may be NULL. */
void output_file_close(struct output_file *file);

/* Returns the file's descriptor, whose number stays the same after a rotation. */
int output_file_get_fd(const struct output_file *file);
/* Returns the ledger as of the last checkpoint that was written. */
const struct ledger *output_file_get_ledger(const struct output_file *file);
/* Returns the last `start` event before that checkpoint, or NULL. */
const struct start_event *output_file_get_start(const struct output_file *file);
/* Returns the position of the last checkpoint that was synced. */
lsn_t output_file_get_durable_lsn(const struct output_file *file);
/* Converts the ledger for the pg_upgrade that `start` announces. */
bool output_file_upgrade_ledger(struct output_file *file, const struct start_event *start,
                                struct error *err);

/* Records a control event whose line of `size` bytes is being added at the output's `offset`. */
void output_file_observe_event(struct output_file *file, const struct event *event, uint64_t offset,
                               size_t size);
/* Records the truncate of one partition of `table`, whose line is added to the output next. */
void output_file_observe_leaf_truncate(struct output_file *file, const struct table_schema *table,
                                       lsn_t commit_lsn);
/* Records that the output has discarded the end of its buffer. */
void output_file_observe_discard(struct output_file *file);
/* Records that the output has written `size` bytes, and applies their events to the ledger. */
void output_file_observe_write(struct output_file *file, size_t size);

/* Truncates the file after its last checkpoint. */
bool output_file_truncate_uncommitted(struct output_file *file, struct error *err);
/* Syncs the file, which advances its durable LSN. */
bool output_file_sync(struct output_file *file, struct error *err);
/* Syncs the file if --fsync-interval has passed since the last sync. */
bool output_file_sync_if_due(struct output_file *file, struct error *err);

/* Returns true if the file has changes and, with the buffered output, is large or old enough. */
bool output_file_needs_rotation(const struct output_file *file);
/* Renames the file, and creates a new one that begins with `start` and the ledger. */
bool output_file_rotate(struct output_file *file, const struct start_event *start,
                        struct error *err);

#endif
