/* The state that the steps of a cutover share. */
#ifndef PGCDC_TOOLS_CUTOVER_CONTEXT_H
#define PGCDC_TOOLS_CUTOVER_CONTEXT_H

#include "pg/catalog.h"
#include "tools/cutover/inventory.h"
#include "tools/cutover/options.h"
#include "tools/target_state.h"

/* One of the two databases. */
struct cutover_side {
    const char *label; /* "source" or "target" */
    struct db *db;
    struct server_identity identity;
    char *initial_block; /* the state of its write block at the start; NULL if it was writable */
    struct inventory inventory;
    int64_t fingerprint; /* of its catalog, before the last check */
};

/* cutover.c fills and releases it. */
struct cutover {
    const struct cutover_options *options;
    struct cutover_side source;
    struct cutover_side target;
    struct feed_source feed;
    char *switched_block; /* the state of the source's write block after this cutover */
    char *pending_block;  /* the state of the target's write block during it */

    char *publication;
    struct catalog_snapshot published; /* only the identities */
    char *published_oids;              /* as an SQL array */
    struct stored_feed_status feed_status;
    struct map verified_signatures; /* a set: the source's tables whose rows were found equal */
};

#endif
