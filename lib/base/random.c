#include "base/random.h"

#include <sys/random.h>

#include "base/buf.h"
#include "base/invariant.h"

char *random_format_uuid(void)
{
    unsigned char bytes[16];
    struct buf text = {0};
    /* A request of up to 256 bytes is never cut short. */
    ssize_t count = getrandom(bytes, sizeof bytes, 0);

    ASSERT(count == sizeof bytes);
    /* These bits say version 4 of RFC 9562. */
    bytes[6] = (bytes[6] & 0x0F) | 0x40;
    bytes[8] = (bytes[8] & 0x3F) | 0x80;
    for (size_t i = 0; i < sizeof bytes; i++)
        buf_printf(&text, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", bytes[i]);
    return buf_detach(&text);
}
