/* A member's name with its comma and quotes cannot occur inside a string, which escapes quotes. */
#include "format/change_line.h"

#include <stdio.h>

#include "base/invariant.h"

/* Returns the first occurrence of `member` from `from` on. Each of them precedes all row values. */
static const char *find_member(const char *from, const char *end, const char *member)
{
    size_t length = strlen(member);

    for (;; from++) {
        from = memchr(from, ',', (size_t)(end - from));
        ASSERT(from && from + length <= end);
        if (memcmp(from, member, length) == 0)
            return from;
    }
}

struct line_position line_position_from_lsn(lsn_t lsn)
{
    struct line_position position;

    position.length = (size_t)snprintf(position.text, sizeof position.text,
                                       ",\"lsn\":%" PRIu64 ",\"commit_lsn\":%" PRIu64, lsn, lsn);
    return position;
}

void change_line_append_at(struct span line, const struct line_position *position, struct buf *out)
{
    const char *end = line.data + line.len;
    const char *lsn = find_member(line.data, end, ",\"lsn\":");
    const char *seq = find_member(lsn, end, ",\"seq\":");

    buf_add(out, line.data, (size_t)(lsn - line.data));
    buf_add(out, position->text, position->length);
    buf_add(out, seq, (size_t)(end - seq));
    buf_add_char(out, '\n');
}

struct span change_line_get_key(struct span line)
{
    static const char MEMBER[] = ",\"key\":";
    const char *end = line.data + line.len;
    const char *key = find_member(line.data, end, MEMBER) + strlen(MEMBER);
    const char *next = key;
    bool is_in_string = false;
    int depth = 0;

    do {
        char c = *next++;

        if (c == '\\')
            next++;
        else if (c == '"')
            is_in_string = !is_in_string;
        else if (!is_in_string)
            depth += (c == '{') - (c == '}');
    } while (depth > 0 && next < end);
    return (struct span){key, (size_t)(next - key)};
}
