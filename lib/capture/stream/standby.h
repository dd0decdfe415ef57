/*
 * Standby streams. The slot is the lock that selects the active one of several copies of a
 * pipeline. A standby waits, without output, until the slot has been inactive for longer than the
 * active stream needs to replace its walsender.
 *
 * The server releases the slot of a frozen or unreachable stream after wal_sender_timeout, which
 * the stream lowers to --takeover-timeout. A stream whose sink is frozen exits if a standby waits.
 */
#ifndef PGCDC_CAPTURE_STREAM_STANDBY_H
#define PGCDC_CAPTURE_STREAM_STANDBY_H

#include "capture/stream/source.h"

/*
 * Waits while another process reads `slot`, which source_connect() has read. On success the source
 * is connected, and `slot` is current. *is_standby is true during the wait, and after a failure.
 */
bool standby_wait_for_slot(struct source *source, struct slot *slot, bool *is_standby,
                           struct error *err);
/* Returns true if a standby waits for the slot of `source`. A periodic callback may call it. */
bool standby_is_waiting(const struct source *source);

#endif
