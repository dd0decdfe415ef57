#include "tools/schema/restore_output.h"

#include <inttypes.h>
#include <stdlib.h>

/* The rest of a line has an object's name, which may look like the start of another line. */
struct span restore_list_find_entry(const char *list, uint32_t class_oid, uint32_t oid)
{
    char *address = mem_format("; %" PRIu32 " %" PRIu32 " ", class_oid, oid);
    struct span rest = span_from_text(list);
    struct span entry = {0};

    for (struct span line; !entry.len && span_consume_line(&rest, &line);) {
        size_t id_length = strspn(line.data, "0123456789");

        if (id_length && text_has_prefix(line.data + id_length, address))
            entry = (struct span){line.data, id_length + 1};
    }
    free(address);
    return entry;
}

struct span restore_script_get_body(const char *script)
{
    const char *header = strstr(script, "\n-- Name: ");
    const char *start = header ? strstr(header, "\n\n") : NULL;
    const char *end = start ? strstr(start, "\n--\n-- PostgreSQL database dump complete") : NULL;

    if (!end)
        return (struct span){0};
    while (start < end && *start == '\n')
        start++;
    while (end > start && (end[-1] == '\n' || end[-1] == ';'))
        end--;
    return (struct span){start, (size_t)(end - start)};
}
