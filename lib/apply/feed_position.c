#include "apply/feed_position.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "state/ledger_json.h"

/* Returns the slot in an id SYSTEM/DATABASE/SLOT[+MODE][+name=NAME]. The caller frees it. */
static char *parse_slot_name(const char *feed_id)
{
    const char *name = strstr(feed_id, "+name=");
    const char *slash = memrchr(feed_id, '/', name ? (size_t)(name - feed_id) : strlen(feed_id));

    return slash ? mem_copy_span(slash + 1, strcspn(slash + 1, "+")) : mem_copy_text("");
}

bool feed_position_print(struct span feed_id, struct span ledger_text, int64_t heartbeat_ms,
                         struct error *err)
{
    char *id = mem_copy_span(feed_id.data, feed_id.len);
    struct feed_position position = {.feed_id = id, .heartbeat_ms = heartbeat_ms};
    struct ledger ledger = {0};
    struct buf line = {0};
    bool ok = ledger_json_load(&ledger, ledger_text, err) || error_context(err, "feed %s", id);

    if (ok && !ledger.alias_of) {
        position.system_id = ledger.source.system_id ? mem_copy_text(ledger.source.system_id)
                                                     : mem_copy_span(id, strcspn(id, "/"));
        position.slot_name = parse_slot_name(id);
        position.lsn = ledger.position;
        feed_position_write(&position, &line);
        ok = file_write(STDOUT_FILENO, buf_get_span(&line), "standard output", err);
    }
    buf_release(&line);
    ledger_release(&ledger);
    feed_position_release(&position);
    return ok;
}

void feed_position_release(struct feed_position *position)
{
    free(position->feed_id);
    free(position->system_id);
    free(position->slot_name);
    *position = (struct feed_position){0};
}
