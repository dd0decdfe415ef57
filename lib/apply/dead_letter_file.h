/*
 * --dead-letter: stores each change that a target rejects, so that the sink can continue.
 *
 * A dead letter is the change's input line with the additional member `dead_letter`. It is durable
 * before the target commits, and a change that is delivered again is not stored twice.
 */
#ifndef PGCDC_APPLY_DEAD_LETTER_FILE_H
#define PGCDC_APPLY_DEAD_LETTER_FILE_H

#include "apply/row_change.h"

struct dead_letter_file;

/* Opens or creates the file of options->dead_letter_path. Returns NULL on failure. */
struct dead_letter_file *dead_letter_file_open(const struct sink_options *options,
                                               struct error *err);
/* Frees `file`, which may be NULL. */
void dead_letter_file_free(struct dead_letter_file *file);

/*
 * Stores the change lines `lines` with `err` as their reason, and logs and clears `err`. Fails if
 * the file cannot be written, or already holds --dead-letter-limit changes.
 */
bool dead_letter_file_add_lines(struct dead_letter_file *file, struct span lines,
                                struct error *err);

/*
 * Handles `err`, which already names `change`, after the target has rejected that change without
 * any effect on its transaction. Returns true if the change was stored, and the target must skip
 * it. Returns false and keeps `err` if `file` is NULL, or if the row is not the cause.
 */
bool dead_letter_file_add_change(struct dead_letter_file *file, const struct row_change *change,
                                 struct error *err);

#endif
