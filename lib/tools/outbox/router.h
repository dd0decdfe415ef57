/* Turns an outbox row or logical message into an event with topic, key, headers and payload. No
 * I/O. */
#ifndef PGCDC_TOOLS_OUTBOX_ROUTER_H
#define PGCDC_TOOLS_OUTBOX_ROUTER_H

#include "base/cli.h"
#include "format/scanner.h"

struct route_options {
    const char *topic; /* with {COLUMN} for a column's value */
    const char *id_column;
    const char *key_column;
    const char *payload_column;
    struct text_list headers; /* COLUMN or COLUMN:NAME */
    const char *dead_letter;  /* the topic for what cannot be routed; NULL to stop there */
    bool expand_json;
};

struct router;

/* Returns a router that borrows `options`; or NULL, with STATUS_LOCAL, if an option is malformed.
 */
struct router *router_new(const struct route_options *options, struct error *err);
/* Safe on NULL. */
void router_free(struct router *router);

/* Adds the row's event or dead letter. Fails with STATUS_PERMANENT, naming the row's id. */
bool router_route_row(struct router *router, const struct change *change, struct buf *out,
                      struct error *err);
/* Adds the event in `content`, which is base64. On failure it adds nothing, and `err` says why. */
bool router_route_message(struct router *router, const struct change *change, struct value content,
                          bool is_untrusted, struct buf *out, struct error *err);
/* Adds a dead letter for the last router_route_message(). Returns false without --dead-letter. */
bool router_add_rejected_message(const struct router *router, const struct change *change,
                                 const char *reason, bool is_untrusted, struct buf *out);

#endif
