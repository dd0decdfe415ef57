#include "pipe/failure.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/wait.h"

/* An older event may come from saved output, and is logged again. */
enum { MAX_EVENT_AGE_MS = 60000 };

struct event failure_build_event(const struct error *failure)
{
    struct event event = event_from_error(failure);

    event.error.log_id = failure_mark_get_log_id();
    event.error.ts_ms = clock_get_wall_ms();
    return event;
}

bool failure_is_in_own_log(const struct error_event *event)
{
    return event->log_id == failure_mark_get_log_id() &&
           event->ts_ms > clock_get_wall_ms() - MAX_EVENT_AGE_MS;
}

bool failure_raise_event(const struct error_event *event, struct error *err)
{
    struct stat input;

    error_event_raise(event, err);
    err->is_secondary = failure_is_in_own_log(event) && fstat(STDIN_FILENO, &input) == 0 &&
                        (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode));
    return false;
}

bool failure_attribute_to_writer(struct error *err)
{
    err->is_secondary = failure_mark_is_set_by_writer();
    return false;
}
