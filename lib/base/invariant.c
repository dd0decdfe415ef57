#include "base/invariant.h"

#include <stdlib.h>

#include "base/log.h"

void invariant_fail(const char *condition, const char *file, int line)
{
    log_line("error", "internal error: assertion \"%s\" failed at %s:%d", condition, file, line);
    abort();
}
