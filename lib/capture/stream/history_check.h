/*
 * Checks that the source still has the history that the output came from: the output file, or what
 * this run wrote before it reconnected. The stream resumes after that output, so no sink would see
 * the range that differs. See state/divergence.h.
 */
#ifndef PGCDC_CAPTURE_STREAM_HISTORY_CHECK_H
#define PGCDC_CAPTURE_STREAM_HISTORY_CHECK_H

#include "capture/stream/sinks.h"

struct history_checker;

/* Returns a checker, which borrows its arguments. `file` may be NULL. */
struct history_checker *history_checker_new(struct source *source, struct sinks *sinks,
                                            struct event_output *output, struct output_file *file);
void history_checker_free(struct history_checker *checker);

/* Records a control event that is added to the output. */
void history_checker_observe_event(struct history_checker *checker, const struct event *event);

/* Refuses the source of `start` if its timeline, or its WAL up to `wal_end`, lacks the output. */
bool history_checker_check_start(struct history_checker *checker, const struct start_event *start,
                                 lsn_t wal_end, struct error *err);
/*
 * Decodes the part of the output that the permanent `slot` has not confirmed, and refuses the
 * source if its transactions differ. It may read `slot` again, and leaves the replication
 * connection idle.
 */
bool history_checker_check_replay(struct history_checker *checker, const struct start_event *start,
                                  struct slot *slot, struct error *err);

#endif
