/* The lines of --show-positions. */
#include "apply/feed_position.h"
#include "base/json_util.h"

void feed_position_write(const struct feed_position *position, struct buf *out)
{
    json_util_write_line(
        out, json_pack("{s:s, s:s, s:s, s:o, s:o?}", "feed", position->feed_id, "system_id",
                       position->system_id, "slot", position->slot_name, "lsn",
                       json_util_new_lsn(position->lsn), "heartbeat_ms",
                       position->heartbeat_ms ? json_integer(position->heartbeat_ms) : NULL));
}

bool feed_position_parse(struct feed_position *position, struct span line, struct error *err)
{
    json_t *object = json_util_parse(line, err);

    *position = (struct feed_position){
        .feed_id = mem_copy_text(json_get_text(object, "feed")),
        .system_id = mem_copy_text(json_get_text(object, "system_id")),
        .slot_name = mem_copy_text(json_get_text(object, "slot")),
        .lsn = json_get_lsn(object, "lsn"),
        .heartbeat_ms = json_get_int(object, "heartbeat_ms"),
    };
    json_decref(object);
    return (position->system_id && position->slot_name) ||
           error_set(err, STATUS_PERMANENT, "invalid output of --" SHOW_POSITIONS_OPTION_NAME);
}
