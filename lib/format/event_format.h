/* Parses and writes control lines and channel messages. pgcdc-events(5) describes both. */
#ifndef PGCDC_FORMAT_EVENT_FORMAT_H
#define PGCDC_FORMAT_EVENT_FORMAT_H

#include "model/channel_message.h"

enum { FORMAT_VERSION = 1 };

/*
 * Parses a control line without its newline, and checks the members that its kind requires. Returns
 * an event for event_free(), or NULL with STATUS_PERMANENT. Change lines go to change_scan().
 */
struct event *event_parse(struct span line, struct error *err);
/* Appends `event` as one line with its newline. A change event is appended as it was scanned. */
void event_write(const struct event *event, struct buf *out);

/* Returns the `ctl` member of this kind; NULL for EVENT_UNKNOWN and EVENT_CHANGE. */
const char *event_kind_get_name(enum event_kind kind);
/* Returns the kind whose `ctl` member is `name`, or EVENT_UNKNOWN. */
enum event_kind event_kind_from_name(struct span name);
/* Returns the kind of a scanned line that is not blank, without parsing it further. */
enum event_kind event_get_scanned_kind(const struct change *scanned);
/* Returns true if the scanned object `members` has the member that names a control event. */
bool event_is_control_line(const struct fields *members);
/* Returns the kind of a line that pgcdc wrote, by its first bytes alone, or EVENT_UNKNOWN. Sets *op
 * to the operation of a change line, and to 0 for any other. `op` may be NULL. */
enum event_kind event_peek_kind(struct span line, char *op);
/* Returns true if `bytes` could be the beginning of a `start` line that pgcdc wrote. */
bool event_is_start_prefix(struct span bytes);
/* Returns where a `start` line begins after the torn line of a killed producer, or NULL. */
const char *event_find_restart(struct span line);

/* Parses a message without its newline. Returns a message for channel_message_free(), or NULL with
 * STATUS_PERMANENT if `line` is not JSON. */
struct channel_message *channel_message_parse(struct span line, struct error *err);
/* Appends `message` as one line with its newline. */
void channel_message_write(const struct channel_message *message, struct buf *out);
/* Returns true if the scanned object `members` has both members that every channel message has. */
bool channel_message_is_present(const struct fields *members);

#endif
