/*
 * Scans a change line without copying or allocating: every value points into the line. It validates
 * the whole line as JSON, and accepts any key order and spacing.
 */
#ifndef PGCDC_FORMAT_SCANNER_H
#define PGCDC_FORMAT_SCANNER_H

#include "base/error.h"
#include "model/change.h"
#include "model/table_schema.h"

enum { SCAN_MAX_DEPTH = 1000 };

/* Scans `line`, which has no newline. An invalid line is STATUS_PERMANENT, and the message quotes
 * none of its values. */
bool change_scan(struct change *change, struct span line, struct error *err);
/* Returns the member `doubtful` of a change from pgcdc-kafka. */
bool change_is_doubtful(const struct change *change);
/* Returns the member `untrusted` of a message. */
bool change_is_untrusted(const struct change *change);

/* The members of a logical message, as JSON values in the line. */
struct scanned_message {
    struct value whole; /* the `message` member; absent in an event of pgcdc-outbox */
    struct value prefix;
    struct value content; /* in base64 */
    struct value transactional;
};

/* Splits the `message` of an `m` line. Leaves the members absent if it is not an object. */
bool change_scan_message(const struct change *change, struct scanned_message *message,
                         struct error *err);

/* The members of an `m` line that pgcdc-outbox wrote. They are absent in any other. */
struct scanned_outbox_event {
    struct value topic;
    struct value key;
    struct value payload;
    struct value headers;
};

/* Returns the outbox members of an `m` line. */
struct scanned_outbox_event change_get_outbox_event(const struct change *change);
/* Appends the scanned line with the member `doubtful` added, and a newline. */
void change_write_doubtful(const struct change *change, struct buf *out);

/* Splits any JSON object or array into its members. */
bool fields_scan(struct fields *fields, struct span text, struct error *err);
/* Returns true if `text` is one JSON object or array. Allocates nothing. */
bool fields_are_valid(struct span text);

#endif
