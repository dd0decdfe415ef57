/*
 * The Kafka target of the apply engine. The records and the feed's state commit in one Kafka
 * transaction. Kafka has no lock to wait for: a second producer of the feed fences the first, which
 * then fails.
 */
#include "kafka/producer/produce.h"

#include <stdlib.h>

#include "base/units.h"
#include "base/wait.h"
#include "kafka/producer/change_records.h"
#include "kafka/producer/key_rules.h"
#include "kafka/producer/table_topic.h"
#include "kafka/producer/topic_loss.h"
#include "kafka/producer/topic_names.h"
#include "kafka/standalone_consumer.h"
#include "kafka/topic_config.h"

enum {
    LOSS_CHECK_INTERVAL_MS = 1000,
    /* The interval is at least this multiple of the time that a check took. */
    LOSS_CHECK_COST_FACTOR = 20,
};

struct kafka_target {
    struct target target;
    struct producer_context context;
    struct key_rules *key_rules;
    struct topic_assigner *topic_assigner;
    struct auxiliary_writer *auxiliary_writer;
    struct change_writer *change_writer;

    char *feed_id;            /* of the open feed; or NULL */
    bool is_ledger_replaced;  /* begin() has read the state topic, so load() must return it all */
    bool has_checkpoint;      /* the transaction that is being committed has one */
    struct error fatal_error; /* after it, the state in memory may differ from that in Kafka */
    int64_t next_loss_check_ms;

    /* These describe the snapshot that is being written. */
    struct snapshot_start snapshot_start;
    bool is_in_snapshot; /* between its markers */
    bool has_outbox_events;
};

/*
 * Stores `err` for the next begin() if `ok` is false and the transaction must not be retried, and
 * returns `ok`. A retry is useful only to commit what precedes a rejected record. It is unsafe
 * after a failed commit, which may have taken effect.
 */
static bool save_fatal_error(struct kafka_target *kafka, bool ok, const struct error *err)
{
    bool is_rejected_record =
        err->status == STATUS_PERMANENT && kafka->context.producer.in_transaction;

    if (!ok && !kafka->fatal_error.status && !is_rejected_record)
        kafka->fatal_error = (struct error){
            .status = err->status ? err->status : STATUS_RETRY,
            .interrupted = err->interrupted,
            .message = mem_copy_text(err->message),
            .detail = mem_copy_text(err->detail),
            .hint = mem_copy_text(err->hint),
        };
    return ok;
}

static void close_feed(struct kafka_target *kafka)
{
    struct producer_context *context = &kafka->context;

    txn_producer_release(&context->producer);
    producer_state_free(context->state);
    free(context->source);
    free(kafka->feed_id);
    context->state = NULL;
    context->source = kafka->feed_id = NULL;
}

/* Returns the handle of the schema topic or a state topic, which it creates if it is missing. */
static struct topic_handle *get_internal_topic(struct producer_context *context, const char *name,
                                               struct error *err)
{
    struct topic_spec spec =
        topic_get_internal_spec(context->options->topic_spec.replication_factor);

    return txn_producer_get_topic(&context->producer, span_from_text(name), &spec, err);
}

/* Fences before it reads the state, which completes a transaction that a killed producer left. */
static bool open_feed(struct kafka_target *kafka, const struct feed *feed, struct error *err)
{
    struct producer_context *context = &kafka->context;
    struct kafka_client *consumer = &context->standalone_consumer;
    const struct kafka_options *options = context->kafka;
    struct stable_hash hash = stable_hash_compute(span_from_text(feed->id));
    const char *schema_topic = schema_topic_get_name(context->schemas);
    char *state_topic = topic_format_name("__pgcdc-state.%s.%s", options->prefix, hash.text);

    close_feed(kafka);
    kafka->feed_id = mem_copy_text(feed->id);
    kafka->is_ledger_replaced = true;
    context->feed_tag = 1 + (int64_t)(strtoull(hash.text, NULL, 16) % INT32_MAX);
    /* The id begins with the feed's first system id, which it keeps after pg_upgrade. */
    context->source = mem_format("database \"%s\" of system %.*s", feed->database,
                                 (int)strcspn(feed->id, "/"), feed->id);
    record_encoder_configure(&context->encoder, options, feed->database);

    bool ok = txn_producer_open(&context->producer, options, state_topic, err) &&
              (context->state = producer_state_read(state_topic, consumer, err)) &&
              schema_topic_refresh(context->schemas, consumer, err) &&
              get_internal_topic(context, schema_topic, err) &&
              topic_check_internal(consumer, state_topic, true, err) &&
              topic_check_internal(consumer, schema_topic, true, err);
    free(state_topic);
    return ok;
}

/* Sends the pending records of the schema topic and the state topic, and commits. */
static bool commit_with_state(struct producer_context *context, struct error *err)
{
    struct topic_handle *state_topic =
        get_internal_topic(context, producer_state_get_topic(context->state), err);
    struct topic_handle *schema_topic =
        state_topic ? get_internal_topic(context, schema_topic_get_name(context->schemas), err)
                    : NULL;

    return schema_topic &&
           schema_writer_send(context->schema_writer, &context->producer, schema_topic, err) &&
           producer_state_commit(context->state, &context->producer, state_topic, err);
}

/*
 * Checks for deleted topics if a check is due. After committing a loss it reopens the feed, since
 * the old producer has the partitions and sequence numbers of the deleted topics.
 */
static bool check_for_lost_topics(struct kafka_target *kafka, const struct feed *feed,
                                  bool is_first_check, struct error *err)
{
    int64_t start_ms = clock_get_monotonic_ms();
    bool has_loss;

    if (!is_first_check && start_ms < kafka->next_loss_check_ms)
        return true;
    if (!topic_loss_detect(&kafka->context, is_first_check, &has_loss, err))
        return false;

    int64_t cost_ms = has_loss ? 0 : (clock_get_monotonic_ms() - start_ms) * LOSS_CHECK_COST_FACTOR;
    kafka->next_loss_check_ms =
        clock_get_monotonic_ms() +
        (cost_ms > LOSS_CHECK_INTERVAL_MS ? cost_ms : LOSS_CHECK_INTERVAL_MS);
    return !has_loss || (commit_with_state(&kafka->context, err) && open_feed(kafka, feed, err));
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    bool is_new_feed = !nullable_text_equals(kafka->feed_id, options->feed->id);

    if (kafka->fatal_error.status) {
        error_move(err, &kafka->fatal_error);
        return save_fatal_error(kafka, false, err);
    }

    bool ok = (!is_new_feed || open_feed(kafka, options->feed, err)) &&
              check_for_lost_topics(kafka, options->feed, is_new_feed, err);
    return save_fatal_error(kafka, ok, err);
}

static bool commit_transaction(struct target *target, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    bool ok = auxiliary_writer_end_transaction(kafka->auxiliary_writer, err) &&
              (!kafka->has_checkpoint ||
               auxiliary_writer_write_heartbeat(kafka->auxiliary_writer, err)) &&
              commit_with_state(&kafka->context, err);

    return save_fatal_error(kafka, ok, err);
}

static void roll_back_transaction(struct target *target)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    struct producer_context *context = &kafka->context;
    struct error err = {0};

    save_fatal_error(kafka, txn_producer_abort(&context->producer, &err), &err);
    error_clear(&err);
    if (context->state)
        producer_state_rollback(context->state);
    schema_writer_clear(context->schema_writer);
    auxiliary_writer_discard_transaction(kafka->auxiliary_writer);
    kafka->is_in_snapshot = false;
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;

    (void)err;
    if (options->must_reload || kafka->is_ledger_replaced)
        producer_state_load_ledger(kafka->context.state, stored);
    kafka->is_ledger_replaced = false;
    return true;
}

static bool store_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;

    (void)err;
    producer_state_store_ledger(kafka->context.state, update);
    kafka->has_checkpoint = update->has_checkpoint;
    return true;
}

static void close_table(struct target *target, struct target_table *table)
{
    (void)target;
    table_topic_free(table->driver_data);
    table->driver_data = NULL;
}

static bool is_topic_published(struct producer_context *context, const struct table_topic *topic)
{
    return schema_topic_find_data_topic(context->schemas, topic->name) ||
           txn_producer_has_topic(&context->producer, span_from_text(topic->name));
}

static bool open_table(struct target *target, struct target_table *table,
                       const struct table_transition *transition, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    struct producer_context *context = &kafka->context;
    struct table_schema *keyed_schema = key_rules_apply(kafka->key_rules, table->schema, err);
    char *name =
        keyed_schema ? topic_assigner_assign(kafka->topic_assigner, table->schema, err) : NULL;
    struct table_topic *topic =
        name ? table_topic_new(context, name, table->schema, keyed_schema) : NULL;

    table_schema_unref(keyed_schema);
    if (!topic)
        return false;
    close_table(target, table);
    table->driver_data = topic;

    /* Consumers that have the table must get its migration even if no change follows. */
    bool is_migrated = transition->old_schema && transition->old_schema != table->schema;
    return !is_migrated || !is_topic_published(context, topic) ||
           table_topic_register_schema(topic, context, table_schema_get_seen_at(table->schema),
                                       err);
}

static bool write_change(struct kafka_target *kafka, const struct row_change *change,
                         struct error *err)
{
    bool is_outbox_event = false;

    if (change->op == 'r')
        record_encoder_set_in_snapshot(&kafka->context.encoder,
                                       kafka->is_in_snapshot ||
                                           change->table->state->copy.phase != COPY_NONE);
    if (change->op != 'm')
        return change_writer_write(kafka->change_writer, change, err);

    bool ok =
        auxiliary_writer_write_message(kafka->auxiliary_writer, change, &is_outbox_event, err);
    kafka->has_outbox_events |= is_outbox_event;
    return ok;
}

static void update_populated_partitions(struct producer_context *context, struct table_topic *topic)
{
    schema_writer_update_populated(context->schema_writer, context->state, topic->sequence,
                                   topic->entry_id.data);
}

static bool write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    struct producer_context *context = &kafka->context;
    bool ok = true;

    record_encoder_set_time(&context->encoder, clock_get_wall_ms());
    for (size_t i = 0; ok && i < batch->table_count; i++) {
        const struct target_table *table = batch->tables[i];

        ok = table_topic_prepare_write(table->driver_data, context,
                                       table->first_change->position.commit_lsn, err);
    }
    for (size_t i = 0; ok && i < batch->count; i++)
        ok = write_change(kafka, batch->changes[i], err);
    for (size_t i = 0; ok && i < batch->table_count; i++)
        update_populated_partitions(context, batch->tables[i]->driver_data);
    return save_fatal_error(kafka, ok, err);
}

static bool handle_marker(struct target *target, const struct event *marker, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;

    if (marker->kind != EVENT_SNAPSHOT)
        return true;
    kafka->is_in_snapshot = marker->snapshot.phase == SNAPSHOT_PHASE_BEGIN;
    return auxiliary_writer_end_transaction(kafka->auxiliary_writer, err);
}

static bool begin_snapshot(struct target *target, struct target_table *table,
                           const struct event *marker, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;

    (void)marker;
    kafka->has_outbox_events = false;
    return save_fatal_error(kafka,
                            table_topic_fetch_snapshot_start(table->driver_data, &kafka->context,
                                                             &kafka->snapshot_start, err),
                            err);
}

/* Adds the snapshot's control record, with which consumers remove the rows that it lacks. */
static bool end_snapshot(struct target *target, struct target_table *table,
                         const struct event *marker, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    struct producer_context *context = &kafka->context;
    struct table_topic *topic = table->driver_data;

    /* An outbox table needs no topic, since its rows were written to the topics of their events. */
    if (kafka->has_outbox_events && !marker->snapshot.row_count)
        return true;
    if (!table_topic_prepare_write(topic, context, marker->snapshot.lsn, err))
        return save_fatal_error(kafka, false, err);

    /* The list is written again, since another feed may have set it before a topic was recreated.
     */
    free(topic->sequence->populated);
    topic->sequence->populated = NULL;
    update_populated_partitions(context, topic);

    struct schema_record *record = table_topic_new_control_record(topic, SCHEMA_RECORD_SNAPSHOT);
    record->snapshot_end = event_copy(marker);
    record->snapshot_start = kafka->snapshot_start;
    kafka->snapshot_start = (struct snapshot_start){0};
    schema_writer_add(context->schema_writer, record);
    return true;
}

/* The control record of a chunked copy comes at its end, so that consumers keep the old rows. */
static bool begin_copy(struct target *target, struct target_table *table, bool is_first_copy,
                       struct error *err)
{
    (void)is_first_copy;
    if (!begin_snapshot(target, table, NULL, err))
        return false;
    table->state->copy.target_notes =
        snapshot_start_format(&((struct kafka_target *)target)->snapshot_start);
    return true;
}

static bool finish_copy(struct target *target, struct target_table *table, void **task,
                        bool *is_done, struct error *err)
{
    struct kafka_target *kafka = (struct kafka_target *)target;
    const struct table_copy *copy = &table->state->copy;
    const struct event marker = {.kind = EVENT_SNAPSHOT,
                                 .snapshot = {.phase = SNAPSHOT_PHASE_END,
                                              .nspname = table->schema->nspname,
                                              .relname = table->schema->relname,
                                              .lsn = copy->lsn,
                                              .id = copy->id}};

    (void)task;
    *is_done = true;
    /* An outbox table has no topic. */
    if (!is_topic_published(&kafka->context, table->driver_data))
        return true;
    kafka->has_outbox_events = false;
    snapshot_start_release(&kafka->snapshot_start);
    kafka->snapshot_start = snapshot_start_parse(copy->target_notes);
    return end_snapshot(target, table, &marker, err);
}

static const struct copy_ops COPY_OPS = {.begin = begin_copy, .finish = finish_copy};

static const struct transaction_ops TRANSACTION_OPS = {
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
};

static const struct state_ops STATE_OPS = {.load = load_ledger, .store = store_ledger};

static const struct table_ops TABLE_OPS = {
    .open = open_table,
    .close = close_table,
    .write = write_batch,
    .begin_replace = begin_snapshot,
    .end_replace = end_snapshot,
    .write_marker = handle_marker,
};

static const struct target_capabilities CAPABILITIES = {
    .replaces_rows = true,
    .accepts_markers = true,
    .accepts_chunked_copies = true,
    .accepts_messages = true,
    .splits_key_changes = true,
    .has_versioned_readers = true,
    .stores_feed_id_in_head = true,
};

static void init_target(struct kafka_target *kafka, const struct kafka_options *kafka_options,
                        const struct produce_options *options)
{
    struct producer_context *context = &kafka->context;

    *kafka = (struct kafka_target){
        .target = {.transaction_ops = &TRANSACTION_OPS,
                   .state_ops = &STATE_OPS,
                   .table_ops = &TABLE_OPS,
                   .copy_ops = &COPY_OPS,
                   .capabilities = CAPABILITIES,
                   .policy = apply_policy_select(&options->sink)},
        .context = {.kafka = kafka_options,
                    .options = options,
                    .policy = &kafka->target.policy,
                    .format = record_format_get_by_option(options->format),
                    .schemas = schema_topic_new(kafka_options->prefix),
                    .schema_writer = schema_writer_new()},
    };
    kafka->target.capabilities.accepts_references =
        context->format == &LINE_RECORD_FORMAT && !options->key_rules.count;
    kafka->topic_assigner =
        topic_assigner_new(kafka_options->prefix, context->schemas, &context->standalone_consumer);
    kafka->auxiliary_writer = auxiliary_writer_new(context);
    kafka->change_writer = change_writer_new(context, kafka->auxiliary_writer);
}

static void release_target(struct kafka_target *kafka)
{
    struct producer_context *context = &kafka->context;

    close_feed(kafka);
    change_writer_free(kafka->change_writer);
    auxiliary_writer_free(kafka->auxiliary_writer);
    topic_assigner_free(kafka->topic_assigner);
    key_rules_free(kafka->key_rules);
    snapshot_start_release(&kafka->snapshot_start);
    error_clear(&kafka->fatal_error);
    schema_writer_free(context->schema_writer);
    schema_topic_free(context->schemas);
    free(context->cluster_id);
    kafka_client_release(&context->standalone_consumer);
    record_encoder_release(&context->encoder);
}

bool kafka_produce(const struct kafka_options *kafka_options, const struct produce_options *options,
                   struct error *err)
{
    struct kafka_target kafka;
    struct kafka_client *consumer = &kafka.context.standalone_consumer;

    init_target(&kafka, kafka_options, options);

    bool ok = (kafka.key_rules = key_rules_parse(options->key_rules, err)) &&
              standalone_consumer_open(consumer, kafka_options, err) &&
              (kafka.context.cluster_id = kafka_client_fetch_cluster_id(consumer, err)) &&
              sink_run(&kafka.target, &options->sink, err);
    release_target(&kafka);
    return ok;
}
