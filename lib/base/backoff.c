#include "base/backoff.h"

#include "base/invariant.h"
#include "base/wait.h"

struct backoff backoff_new(int64_t initial_delay_ms, int64_t max_delay_ms)
{
    ASSERT(initial_delay_ms > 0 && initial_delay_ms <= max_delay_ms);
    return (struct backoff){initial_delay_ms, max_delay_ms};
}

int64_t backoff_next_delay(struct backoff *backoff)
{
    int64_t delay_ms = backoff->delay_ms;

    backoff->delay_ms = delay_ms < backoff->max_delay_ms / 2 ? 2 * delay_ms : backoff->max_delay_ms;
    return delay_ms;
}

bool backoff_sleep(struct backoff *backoff, struct error *err)
{
    return wait_sleep(backoff_next_delay(backoff), err);
}
