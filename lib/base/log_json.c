#include "base/log_json.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json_util.h"

/* Returns a new JSON string, or NULL for NULL. In invalid UTF-8, non-ASCII bytes become "?". */
static json_t *create_string(const char *text)
{
    json_t *string = json_string(text);

    if (string || !text)
        return string;

    char *ascii = mem_copy_text(text);
    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c >= 0x80)
            *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

void log_json_add_record(struct buf *out, const struct log_record *record, const char *timestamp)
{
    json_util_write_line(
        out, json_pack("{s:s, s:o, s:i, s:s, s:o, s:o*, s:o*}", "time", timestamp, "program",
                       create_string(program_invocation_short_name), "pid", (int)getpid(), "level",
                       record->level, "message", create_string(record->message), "detail",
                       create_string(record->detail), "hint", create_string(record->hint)));
}
