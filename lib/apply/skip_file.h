/* --skip: saves the lines of the skipped transaction in a file. */
#ifndef PGCDC_APPLY_SKIP_FILE_H
#define PGCDC_APPLY_SKIP_FILE_H

#include <sys/types.h>

#include "apply/options.h"

struct skip_file {
    lsn_t commit_lsn; /* of the transaction to skip; LSN_NONE without --skip */
    bool has_skipped; /* lines of that transaction were committed to the file */

    /* Private. */
    char *path;
    int fd; /* -1 until the first line */
    off_t committed_size;
    bool has_uncommitted_lines;
};

/* Reads --skip and --skip-file from `options`. The file is created only with its first line. */
void skip_file_init(struct skip_file *file, const struct sink_options *options);
void skip_file_release(struct skip_file *file);

/* Returns true if --skip was given and names `commit_lsn`. */
static inline bool skip_file_matches_lsn(const struct skip_file *file, lsn_t commit_lsn)
{
    return file->commit_lsn != LSN_NONE && commit_lsn == file->commit_lsn;
}

/* Appends `line` and a newline to the file. */
bool skip_file_append_line(struct skip_file *file, struct span line, struct error *err);
/* Makes the appended lines durable. Call it before the target commits. */
bool skip_file_commit(struct skip_file *file, struct error *err);
/* Removes the lines that were appended since the last commit. */
void skip_file_rollback(struct skip_file *file);

#endif
