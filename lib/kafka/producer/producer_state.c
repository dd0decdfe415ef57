/* Tracks the committed and pending records of a feed's state topic. */
#include "kafka/producer/producer_state.h"

#include <stdlib.h>

#include "base/units.h"
#include "kafka/record.h"
#include "kafka/standalone_consumer.h"
#include "state/ledger_json.h"
#include "types/text.h"

/* The record keys. A prefix is followed by a table id or a topic name. */
static const char HEAD_KEY[] = "head";
static const char TABLE_KEY_PREFIX[] = "table ";
static const char COUNTS_KEY_PREFIX[] = "count ";
static const char DETAILS_KEY_PREFIX[] = "topic ";

/* One key of the state topic. */
struct state_record {
    char *key;
    char *committed_value; /* NULL if there is none */
    char *pending_value;   /* of the open transaction; or NULL */
};

struct state_record_list {
    struct state_record **items;
    size_t count;
    size_t capacity;
};

struct producer_state {
    char *topic;
    struct state_record_list records; /* owns them */
    struct state_record_list pending; /* those with a pending_value */
    struct map records_by_key;

    /* These are parsed from the committed records on demand. */
    struct topic_sequence *sequences;
    struct topic_sequence *dirty_sequences;
    struct map sequences_by_topic;
};

static void append_record(struct state_record_list *list, struct state_record *record)
{
    list->items =
        mem_grow(list->items, &list->capacity, list->count + 1, sizeof(struct state_record *));
    list->items[list->count++] = record;
}

static struct state_record *get_or_add_record(struct producer_state *state, struct span key)
{
    void **slot = map_put(&state->records_by_key, key);

    if (!*slot) {
        struct state_record *record = mem_alloc_zeroed(1, sizeof *record);

        record->key = mem_copy_span(key.data, key.len);
        append_record(&state->records, record);
        *slot = record;
    }
    return *slot;
}

/* Returns the committed value of the key `prefix` + `suffix`, or NULL. */
static const char *get_committed_value(const struct producer_state *state, const char *prefix,
                                       const char *suffix)
{
    char *key = mem_format("%s%s", prefix, suffix);
    const struct state_record *record = map_get(&state->records_by_key, span_from_text(key));

    free(key);
    return record ? record->committed_value : NULL;
}

/* Sets the pending value of the key `prefix` + `suffix`. Takes ownership of `value`. */
static void set_pending_value(struct producer_state *state, const char *prefix, const char *suffix,
                              char *value)
{
    char *key = mem_format("%s%s", prefix, suffix);
    struct state_record *record = get_or_add_record(state, span_from_text(key));

    if (!record->pending_value)
        append_record(&state->pending, record);
    free(record->pending_value);
    record->pending_value = value;
    free(key);
}

/* Returns true if `record` has a committed value, and its key starts with `prefix`. */
static bool is_committed_with_prefix(const struct state_record *record, const char *prefix)
{
    return record->committed_value && strncmp(record->key, prefix, strlen(prefix)) == 0;
}

static bool add_committed_record(void *context, const rd_kafka_message_t *message,
                                 struct error *err)
{
    struct span key = record_get_key(message);
    struct span value = record_get_value(message);

    if (!key.data || !value.data || !text_is_utf8(key) || !text_is_utf8(value))
        return error_set(err, STATUS_PERMANENT, "the stored state is damaged");

    struct state_record *record = get_or_add_record(context, key);
    free(record->committed_value);
    record->committed_value = mem_copy_span(value.data, value.len);
    return true;
}

struct producer_state *
producer_state_read(const char *name, struct kafka_client *standalone_consumer, struct error *err)
{
    struct producer_state *state = mem_alloc_zeroed(1, sizeof *state);
    int64_t offset = RD_KAFKA_OFFSET_BEGINNING;

    state->topic = mem_copy_text(name);
    if (standalone_consumer_read(standalone_consumer, name, 0, &offset, add_committed_record, state,
                                 err))
        return state;
    producer_state_free(state);
    return NULL;
}

void producer_state_rollback(struct producer_state *state)
{
    for (struct topic_sequence *sequence = state->sequences, *next; sequence; sequence = next) {
        next = sequence->next;
        free(sequence->topic);
        free(sequence->partitions);
        free(sequence->populated);
        free(sequence);
    }
    state->sequences = state->dirty_sequences = NULL;
    map_release(&state->sequences_by_topic);
    while (state->pending.count) {
        struct state_record *record = state->pending.items[--state->pending.count];

        free(record->pending_value);
        record->pending_value = NULL;
    }
}

void producer_state_free(struct producer_state *state)
{
    if (!state)
        return;
    producer_state_rollback(state);
    for (size_t i = 0; i < state->records.count; i++) {
        free(state->records.items[i]->key);
        free(state->records.items[i]->committed_value);
        free(state->records.items[i]);
    }
    free(state->records.items);
    free(state->pending.items);
    map_release(&state->records_by_key);
    free(state->topic);
    free(state);
}

const char *producer_state_get_topic(const struct producer_state *state)
{
    return state->topic;
}

void producer_state_load_ledger(const struct producer_state *state, struct stored_ledger *stored)
{
    const char *head = get_committed_value(state, HEAD_KEY, "");

    if (!head)
        return;
    stored_ledger_set_head(stored, span_from_text(head));
    stored->has_tables = true;
    for (size_t i = 0; i < state->records.count; i++)
        if (is_committed_with_prefix(state->records.items[i], TABLE_KEY_PREFIX))
            stored_ledger_add_table(stored,
                                    span_from_text(state->records.items[i]->committed_value));
}

void producer_state_store_ledger(struct producer_state *state, const struct ledger_update *update)
{
    for (size_t i = 0; i < update->changed_table_count; i++) {
        const struct table_record *table = &update->changed_tables[i];

        set_pending_value(state, TABLE_KEY_PREFIX, format_i64(table->id).text,
                          mem_copy_text(table->text));
    }
    set_pending_value(state, HEAD_KEY, "", mem_copy_text(update->head));
}

/*
 * Returns the table state in `record` if it is that of `table` and not stale; otherwise NULL. A
 * NULL `table` matches every table. The caller frees the result.
 */
static struct table_state *parse_matching_table(const struct state_record *record,
                                                const struct table_schema *table)
{
    if (!is_committed_with_prefix(record, TABLE_KEY_PREFIX))
        return NULL;

    /* The engine reports a damaged record when it loads the ledger. */
    struct error ignored = {0};
    struct table_state *stored =
        ledger_json_parse_table(span_from_text(record->committed_value), &ignored);
    error_clear(&ignored);
    if (stored && !stored->stale_reason &&
        (!table || (table->oid && stored->oid == table->oid) ||
         table_schema_has_name(stored->schema, table->nspname, table->relname)))
        return stored;
    table_state_free(stored);
    return NULL;
}

bool producer_state_has_live_table(const struct producer_state *state,
                                   const struct table_schema *table)
{
    bool is_live = false;

    for (size_t i = 0; i < state->records.count && !is_live; i++) {
        struct table_state *stored = parse_matching_table(state->records.items[i], table);

        is_live = stored && !stored->is_unpublished;
        table_state_free(stored);
    }
    return is_live;
}

void producer_state_mark_stale(struct producer_state *state, const struct table_schema *table,
                               const char *reason)
{
    for (size_t i = 0; i < state->records.count; i++) {
        const struct state_record *record = state->records.items[i];
        struct table_state *stored = parse_matching_table(record, table);
        struct buf value = {0};

        if (!stored)
            continue;
        stored->stale_reason = mem_copy_text(reason);
        ledger_json_write_table(stored, &value);
        set_pending_value(state, record->key, "", buf_detach(&value));
        table_state_free(stored);
    }
}

struct topic_sequence *producer_state_get_sequence(struct producer_state *state, const char *topic)
{
    void **slot = map_put(&state->sequences_by_topic, span_from_text(topic));

    if (*slot)
        return *slot;

    struct topic_sequence *sequence = mem_alloc_zeroed(1, sizeof *sequence);
    sequence->topic = mem_copy_text(topic);
    sequence->next = state->sequences;
    topic_sequence_parse(sequence, get_committed_value(state, COUNTS_KEY_PREFIX, topic),
                         get_committed_value(state, DETAILS_KEY_PREFIX, topic));
    *slot = state->sequences = sequence;
    return sequence;
}

struct topic_sequence *producer_state_list_sequences(struct producer_state *state)
{
    for (size_t i = 0; i < state->records.count; i++)
        if (is_committed_with_prefix(state->records.items[i], COUNTS_KEY_PREFIX))
            producer_state_get_sequence(state,
                                        state->records.items[i]->key + strlen(COUNTS_KEY_PREFIX));
    return state->sequences;
}

void producer_state_mark_dirty(struct producer_state *state, struct topic_sequence *sequence)
{
    if (!sequence->is_dirty) {
        sequence->is_dirty = true;
        sequence->next_dirty = state->dirty_sequences;
        state->dirty_sequences = sequence;
    }
}

struct partition_sequence *producer_state_advance_sequence(struct producer_state *state,
                                                           struct topic_sequence *sequence,
                                                           int32_t partition)
{
    size_t index = (size_t)partition;

    if (index >= sequence->partition_count) {
        sequence->partitions =
            mem_resize(sequence->partitions, index + 1, sizeof *sequence->partitions);
        while (sequence->partition_count <= index)
            sequence->partitions[sequence->partition_count++] = (struct partition_sequence){0};
    }
    producer_state_mark_dirty(state, sequence);
    sequence->partitions[index].last_number++;
    sequence->partitions[index].min_end_offset++;
    return &sequence->partitions[index];
}

static void store_dirty_sequences(struct producer_state *state)
{
    for (struct topic_sequence *sequence = state->dirty_sequences; sequence;
         sequence = sequence->next_dirty) {
        struct buf counts = {0};
        struct buf details = {0};

        topic_sequence_serialize(sequence, &counts, &details);
        set_pending_value(state, COUNTS_KEY_PREFIX, sequence->topic, buf_detach(&counts));
        set_pending_value(state, DETAILS_KEY_PREFIX, sequence->topic, buf_detach(&details));
        sequence->is_dirty = false;
    }
    state->dirty_sequences = NULL;
}

bool producer_state_commit(struct producer_state *state, struct txn_producer *producer,
                           struct topic_handle *topic, struct error *err)
{
    store_dirty_sequences(state);
    for (size_t i = 0; i < state->pending.count; i++) {
        const struct state_record *record = state->pending.items[i];
        struct outgoing_record outgoing = {.topic = topic,
                                           .key = span_from_text(record->key),
                                           .value = span_from_text(record->pending_value)};

        if (!txn_producer_send(producer, outgoing, err))
            return false;
    }
    if (!txn_producer_commit(producer, err))
        return false;
    while (state->pending.count) {
        struct state_record *record = state->pending.items[--state->pending.count];

        free(record->committed_value);
        record->committed_value = record->pending_value;
        record->pending_value = NULL;
    }
    return true;
}
