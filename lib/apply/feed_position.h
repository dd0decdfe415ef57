/*
 * --show-positions: the read-only mode of a target's program, which pgcdc-lag runs. It prints one
 * JSON line for each feed.
 */
#ifndef PGCDC_APPLY_FEED_POSITION_H
#define PGCDC_APPLY_FEED_POSITION_H

#include "base/buf.h"
#include "base/cli.h"

#define SHOW_POSITIONS_OPTION_NAME "show-positions"
#define OPT_SHOW_POSITIONS(flag) \
    OPT_FLAG(0, SHOW_POSITIONS_OPTION_NAME, flag, "print each feed's position, and write nothing")

/* Owns its strings. */
struct feed_position {
    char *feed_id;
    char *system_id; /* of the current source; after pg_upgrade, not the one in `feed_id` */
    char *slot_name; /* empty for a feed without a slot */
    lsn_t lsn;
    int64_t heartbeat_ms; /* since 1970; 0 if the target stores none */
};

/* Prints the position in `ledger_text`, a head record or a document. An alias prints nothing. */
bool feed_position_print(struct span feed_id, struct span ledger_text, int64_t heartbeat_ms,
                         struct error *err);
void feed_position_release(struct feed_position *position);

/* Appends `position` as one line. */
void feed_position_write(const struct feed_position *position, struct buf *out);
/* Fills `position` from such a line. */
bool feed_position_parse(struct feed_position *position, struct span line, struct error *err);

#endif
