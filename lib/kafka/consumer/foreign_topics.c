/* Determines the table, the schema and the position of the records that Debezium wrote. */
#include "kafka/consumer/foreign_topics.h"

#include <stdlib.h>

#include "base/log.h"
#include "kafka/consumer/foreign_schema.h"
#include "kafka/standalone_consumer.h"
#include "kafka/topic.h"

/* What is known about one topic that Debezium wrote. */
struct foreign_topic {
    /* The table that its envelopes last named; at first, the one that its name implies. */
    char *nspname;
    char *relname;
    struct foreign_table *tables;
    struct foreign_topic *next;
};

/* A table that has had records in a foreign topic. */
struct foreign_table {
    char *relname;
    struct guessed_columns guesses;
    struct foreign_table *next;
};

struct foreign_reader {
    struct consumer_context context;
    struct table_cache *tables;
    struct foreign_topic *topics;
    struct map topics_by_name;
    struct buf signature;
    struct buf sample_key;
    struct buf scratch;
};

struct foreign_reader *foreign_reader_new(const struct consumer_context *context,
                                          struct table_cache *tables)
{
    struct foreign_reader *reader = mem_alloc_zeroed(1, sizeof *reader);

    reader->context = *context;
    reader->tables = tables;
    return reader;
}

static void free_topic(struct foreign_topic *topic)
{
    for (struct foreign_table *table = topic->tables, *next; table; table = next) {
        next = table->next;
        guessed_columns_release(&table->guesses);
        free(table->relname);
        free(table);
    }
    free(topic->nspname);
    free(topic->relname);
    free(topic);
}

void foreign_reader_free(struct foreign_reader *reader)
{
    for (struct foreign_topic *topic = reader->topics, *next; topic; topic = next) {
        next = topic->next;
        free_topic(topic);
    }
    map_release(&reader->topics_by_name);
    buf_release(&reader->signature);
    buf_release(&reader->sample_key);
    buf_release(&reader->scratch);
    free(reader);
}

/* A tombstone does not name its table, so a new topic gets the names in PREFIX.SCHEMA.TABLE. */
static struct foreign_topic *get_or_add_topic(struct foreign_reader *reader, const char *name)
{
    void **slot = map_put(&reader->topics_by_name, span_from_text(name));

    if (!*slot) {
        struct foreign_topic *topic = mem_alloc_zeroed(1, sizeof *topic);
        const char *nspname = name + strlen(reader->context.kafka->prefix) + 1;
        const char *dot = strchrnul(nspname, '.');

        topic->nspname = mem_copy_span(nspname, (size_t)(dot - nspname));
        topic->relname = mem_copy_text(*dot ? dot + 1 : dot);
        topic->next = reader->topics;
        *slot = reader->topics = topic;
    }
    return *slot;
}

/* Returns the guessed columns of the topic's current table. */
static struct guessed_columns *get_guesses(struct foreign_topic *topic)
{
    struct foreign_table *table = topic->tables;

    while (table && strcmp(table->relname, topic->relname) != 0)
        table = table->next;
    if (!table) {
        table = mem_alloc_zeroed(1, sizeof *table);
        table->relname = mem_copy_text(topic->relname);
        table->next = topic->tables;
        topic->tables = table;
    }
    return &table->guesses;
}

/* Replaces *text by a copy of the JSON string `value`. */
static void replace_text(char **text, struct value value, struct buf *scratch)
{
    struct span unescaped = value_text(value, scratch);

    free(*text);
    *text = mem_copy_span(unescaped.data, unescaped.len);
}

/* Warns about the guesses from index `first` on. */
static void warn_about_guesses(const struct table_schema *schema,
                               const struct guessed_columns *guesses, size_t first)
{
    struct buf list = {0};

    for (size_t i = first; i < guesses->count; i++)
        buf_printf(&list, "%s\"%s\" %s", list.len ? ", " : "", guesses->items[i].name,
                   guesses->items[i].type);
    if (list.len) {
        log_warning("neither the records nor the target give the types of table %s; guessing %s",
                    schema->label, buf_get_text(&list));
        log_hint("Dates and times stay numbers. Create the table with the source's types first.");
    }
    buf_release(&list);
}

/* Completes `sample` with the table's name and the target's columns, and infers a new schema. */
static struct table_schema *infer_schema(struct foreign_reader *reader, const char *topic_name,
                                         const struct fields *source, struct schema_sample *sample,
                                         struct error *err)
{
    struct foreign_topic *topic = get_or_add_topic(reader, topic_name);

    if (source->count) {
        replace_text(&topic->nspname, fields_get(source, "schema"), &reader->scratch);
        replace_text(&topic->relname, fields_get(source, "table"), &reader->scratch);
    }
    sample->nspname = topic->nspname;
    sample->relname = topic->relname;
    if (!consumer_output_describe_target(reader->context.output, topic->nspname, topic->relname,
                                         !value_is_set(sample->connect_schema), &sample->target,
                                         err))
        return NULL;

    struct guessed_columns *guesses = get_guesses(topic);
    size_t earlier_guess_count = guesses->count;
    struct table_schema *schema = foreign_schema_infer(sample, guesses, err);
    if (schema)
        warn_about_guesses(schema, guesses, earlier_guess_count);
    return schema;
}

static void append_member_names(struct buf *signature, const struct fields *row)
{
    buf_add_char(signature, '\n');
    for (size_t i = 0; i < row->count; i++)
        buf_add_span(signature, value_json(row->items[i].name));
}

/* Returns a cache key with everything in the record that its schema depends on. */
static struct span build_signature(struct buf *signature, const char *topic,
                                   const struct fields *source, const struct schema_sample *sample)
{
    signature->len = 0;
    buf_add_text(signature, topic);
    buf_add_span(signature, value_json(fields_get(source, "schema")));
    buf_add_span(signature, value_json(fields_get(source, "table")));
    append_member_names(signature, sample->key);
    append_member_names(signature, sample->row);
    buf_add_span(signature, value_json(sample->connect_schema));
    return buf_get_span(signature);
}

/* Returns the table of the record that `envelope` has parsed; or NULL on failure. */
static struct cached_table *get_table(struct foreign_reader *reader,
                                      const struct envelope_reader *envelope, const char *topic,
                                      const rd_kafka_message_t *record, char op, struct error *err)
{
    const struct fields *row = op == 'd' ? &envelope->before : &envelope->after;
    struct schema_sample sample = {
        .record = record,
        .row = row->count ? row : &envelope->key.members,
        .key = &envelope->key.members,
        .connect_schema =
            row->count ? envelope->value.connect_schema : envelope->key.connect_schema,
    };
    struct span signature = build_signature(&reader->signature, topic, &envelope->source, &sample);
    struct cached_table *table = table_cache_find_foreign(reader->tables, signature);

    if (table)
        return table;

    struct table_schema *schema = infer_schema(reader, topic, &envelope->source, &sample, err);
    table = schema ? table_cache_add_foreign(reader->tables, signature, schema) : NULL;
    table_schema_unref(schema);
    return table;
}

/* Appends the record's key to the buffer `context`, and stops the read unless the key is empty. */
static bool copy_first_key(void *context, const rd_kafka_message_t *record, struct error *err)
{
    (void)err;
    buf_add_span(context, record_get_key(record));
    return !record->key_len;
}

/*
 * Gives `envelope` the key of another record of `topic`. A truncate has no key, but it may be the
 * sink's first change of the table, and the sink needs the key columns.
 */
static bool load_sample_key(struct foreign_reader *reader, struct envelope_reader *envelope,
                            const char *topic, struct error *err)
{
    struct kafka_client *consumer = reader->context.standalone_consumer;
    struct buf *key = &reader->sample_key;
    int32_t partition_count;
    bool ok = topic_fetch_partition_count(consumer, topic, &partition_count, err);

    key->len = 0;
    for (int32_t i = 0; ok && !key->len && i < partition_count; i++)
        ok = standalone_consumer_read(consumer, topic, i, &(int64_t){RD_KAFKA_OFFSET_BEGINNING},
                                      copy_first_key, key, err);
    return ok && (!key->len || envelope_reader_parse_key(envelope, buf_get_span(key), err));
}

/*
 * Sets the position of `change`. Snapshot rows, tombstones and the first transaction have no exact
 * position, so within a partition their offsets order them. A change that Debezium repeats after a
 * restart keeps its position, so the sink skips it. The halves of a key change are matched by their
 * positions; without their own positions, they are an unrelated delete and insert.
 */
static void assign_position(struct envelope_reader *envelope, struct offset_metadata *metadata,
                            const rd_kafka_message_t *record, struct decoded_change *change)
{
    struct change_position position = {.lsn = envelope_reader_get_lsn(envelope)};
    bool is_exact = change->row.op != 'r' &&
                    envelope_reader_get_previous_commit(envelope, &position.commit_lsn);

    position.commit_lsn = lsn_max(is_exact ? position.commit_lsn : position.lsn, 1);

    int order = change_position_compare(position, metadata->max_position);
    bool is_repeated = is_exact && metadata->is_max_position_exact &&
                       position.commit_lsn < metadata->max_position.commit_lsn;
    if (order > 0) {
        metadata->max_position = position;
        metadata->is_max_position_exact = is_exact;
    }
    change->may_change_key = order > 0 || is_repeated ||
                             (!order && record_find_header(record, OLD_KEY_HEADER_NAME).data);
    if (change->may_change_key) {
        position.seq = change->row.op == 'c';
    } else {
        position = metadata->max_position;
        position.seq = 2 + (uint64_t)record->offset;
    }
    change->source.position = position;
}

bool foreign_reader_decode(struct foreign_reader *reader, struct record_decoder *decoder,
                           struct assigned_partition *partition, const rd_kafka_message_t *record,
                           struct cached_table **table, struct decoded_change *change,
                           struct error *err)
{
    struct envelope_reader *envelope = &decoder->envelope;

    if (!envelope_reader_parse(envelope, record, &change->row.op, err))
        return false;
    if (!change->row.op)
        return true;
    if (change->row.op == 't' && !load_sample_key(reader, envelope, partition->topic, err))
        return false;
    *table = get_table(reader, envelope, partition->topic, record, change->row.op, err);
    if (!*table)
        return false;
    assign_position(envelope, &partition->metadata, record, change);
    return !(*table)->is_selected || envelope_reader_decode(envelope, &(*table)->decoder.envelope,
                                                            record, &decoder->rows, change, err);
}
