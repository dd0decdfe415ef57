/*
 * Reads, scans and binds a sink's input in batches.
 *
 * A batch grows while input keeps arriving, so batches are small when the sink has caught up, and
 * large when it lags. While the sink applies a large batch, a second thread fills the next one.
 */
#ifndef PGCDC_APPLY_INPUT_H
#define PGCDC_APPLY_INPUT_H

#include "apply/binder.h"

/* One input line, or both lines of a joined key change. */
struct input_item {
    enum event_kind kind;
    struct bound_change *change;       /* for EVENT_CHANGE */
    struct event *event;               /* for all other kinds */
    struct input_schema *input_schema; /* of a schema or snapshot event; NULL if there is none */
    uint64_t line_number;
};

struct input_batch {
    struct input_item *items;
    size_t count;
    size_t done_count;  /* set by the consumer: it no longer needs this many items */
    struct arena arena; /* lasts as long as the items */
    bool is_sealed;     /* it will not grow, and the next input_wait_for_batch() invalidates it */
    bool is_last;       /* the input has ended or failed; see input_check_failure() */

    /* Private. */
    struct line_reader reader;
    size_t capacity;
    size_t returned_count;    /* the consumer has seen this many items */
    int64_t oldest_unseen_ms; /* when the first further item was added */
    size_t schema_count;
    struct input_schema *retired_schemas;
};

struct input;

/* Opens the file of -f, or standard input. Returns NULL on failure. */
struct input *input_open(const struct sink_options *options, const struct apply_policy *policy,
                         bool splits_key_changes, struct error *err);
/* Lets changes with references of pgcdc-claim-check through. Call it before the first batch. */
void input_accept_references(struct input *input);
/* Stops the second thread, and frees the input with its batches. */
void input_close(struct input *input);

/* Returns true if the input is a regular file, which no running producer writes for this sink. */
bool input_is_regular_file(const struct input *input);

/*
 * Returns the current batch once it has new items, or after `timeout_ms`. An unsealed batch is
 * returned again with the items that are not done. Returns NULL on a stop signal.
 */
struct input_batch *input_wait_for_batch(struct input *input, int64_t timeout_ms,
                                         struct error *err);
/* After the last batch: fails if an invalid line or a read error ended the input. */
bool input_check_failure(struct input *input, struct error *err);

#endif
