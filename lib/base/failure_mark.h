/*
 * Tells the adjacent programs of a pipeline that the cause of a failure is in the log.
 *
 * A pipe has no direction from its reader to its writer, and a program may fail before it has read
 * or written anything. So a failing program stores the id of its stderr in the timestamps of its
 * anonymous pipes: the access time of stdin, and the modification time of stdout. The other end
 * reads them once the pipe is closed. A program that is killed leaves no mark, and neither does one
 * whose pipe belongs to another user; its neighbour then logs the closed pipe.
 *
 * A reader such as jq passes no mark on, so the failure of a later stage is found in its status
 * file.
 */
#ifndef PGCDC_BASE_FAILURE_MARK_H
#define PGCDC_BASE_FAILURE_MARK_H

#include <stdbool.h>
#include <stdint.h>

/* Returns a positive number that is equal in processes whose stderr is the same file. */
int64_t failure_mark_get_log_id(void);
/* Marks stdin and stdout. Call it after the last read and write, which would remove the marks. */
void failure_mark_pipes(void);
/* Returns true if the reader has closed the pipe `fd` because of an error in this process's log. */
bool failure_mark_is_set_by_reader(int fd);
/* Returns true if the writer of stdin has failed, with the cause in this process's log. */
bool failure_mark_is_set_by_writer(void);

#endif
