/* pgcdc-outbox: turns outbox rows and logical messages into routed events. */
#ifndef PGCDC_TOOLS_OUTBOX_OUTBOX_H
#define PGCDC_TOOLS_OUTBOX_OUTBOX_H

#include "pg/selection.h"
#include "tools/outbox/message.h"

enum update_policy { UPDATE_SKIP = 1, UPDATE_STOP };

struct outbox_options {
    struct route_options route;
    struct selection tables; /* those that are outboxes */
    struct message_options messages;
    int on_update; /* enum update_policy */
    int64_t max_line;
};

/* Rewrites standard input to standard output. Releases options->tables. */
bool outbox_run(struct outbox_options *options, struct error *err);

#endif
