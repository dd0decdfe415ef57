/*
 * The stored form of a ledger, which pgcdc(7) describes. Targets store it as opaque text: either
 * one document, or a head record and one record for each table. Each is a JSON object on one line,
 * written without a newline. Text that cannot be parsed is STATUS_PERMANENT.
 */
#ifndef PGCDC_STATE_LEDGER_JSON_H
#define PGCDC_STATE_LEDGER_JSON_H

#include "state/ledger.h"

/* Zeroed means the plain head record. */
struct ledger_head_format {
    bool omits_position; /* for a target that stores the position in a column of its own */
    const char *feed_id; /* stored in the record unless it is NULL */
};

/* Appends the head record: everything but the tables. */
void ledger_json_write_head(const struct ledger *ledger, struct ledger_head_format format,
                            struct buf *out);
/* Appends the record of `table`. */
void ledger_json_write_table(const struct table_state *table, struct buf *out);
/* Appends the document of the whole ledger. */
void ledger_json_write_document(const struct ledger *ledger, struct buf *out);

/* Replaces the head of `ledger` with a head record or document, and adds a document's tables. */
bool ledger_json_load(struct ledger *ledger, struct span text, struct error *err);
/* Adds the table of `record` to `ledger`. */
bool ledger_json_load_table(struct ledger *ledger, struct span record, struct error *err);
/* Returns the table of `record`, for table_state_free(); NULL on failure. */
struct table_state *ledger_json_parse_table(struct span record, struct error *err);

/* Returns the feed id in a head record or document, which the caller frees; NULL if it has none. */
char *ledger_json_parse_feed_id(struct span text);

/* Receives one table record, which is valid during the call. */
typedef void ledger_record_fn(void *context, struct span record);
/* Appends the head record of `document` to `head`, and passes each table record to `on_table`. */
bool ledger_json_split_document(struct span document, struct buf *head, ledger_record_fn *on_table,
                                void *context, struct error *err);
/* Appends the document that consists of the record `head` and the table records `tables`. */
void ledger_json_join_document(const char *head, const char *const *tables, size_t table_count,
                               struct buf *out);

#endif
