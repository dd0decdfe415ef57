#include "base/lsn.h"

#include <stdlib.h>

#include "base/units.h"

static bool is_lsn_half(const char *text, char end)
{
    size_t len = strspn(text, "0123456789abcdefABCDEF");

    return len >= 1 && len <= 8 && text[len] == end;
}

bool lsn_parse(const char *text, lsn_t *lsn)
{
    const char *slash = strchr(text, '/');

    if (!slash)
        return parse_u64(span_from_text(text), lsn);
    if (!is_lsn_half(text, '/') || !is_lsn_half(slash + 1, '\0'))
        return false;
    *lsn = strtoull(text, NULL, 16) << 32 | strtoull(slash + 1, NULL, 16);
    return true;
}

struct lsn_text lsn_format(lsn_t lsn)
{
    struct lsn_text out;

    snprintf(out.text, sizeof out.text, LSN_FORMAT, LSN_ARGS(lsn));
    return out;
}
