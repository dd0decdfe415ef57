/* Reads the schema topic, and indexes its entries and control records. */
#include "kafka/schema_topic.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/map.h"
#include "kafka/record.h"
#include "kafka/standalone_consumer.h"
#include "kafka/topic.h"

struct schema_topic {
    char *name;
    int64_t read_offset;
    struct schema_record **records; /* owned; the indexes point into them */
    size_t record_count;
    size_t record_capacity;
    struct arena arena; /* has the entries, control records and data topics */

    struct map entries_by_id;
    struct map last_entry_by_oid;
    struct data_topic *data_topics;
    struct map data_topics_by_name;
    struct map populated_by_topic;
    struct map last_snapshot_by_table;     /* by label and by table identity; only bound records */
    struct map last_snapshot_end_by_label; /* also of records that are not bound yet */
    struct control_record *unbound;        /* oldest first; their entries have not been read yet */
};

struct schema_topic *schema_topic_new(const char *prefix)
{
    struct schema_topic *schemas = mem_alloc_zeroed(1, sizeof *schemas);

    schemas->name = topic_format_name("__pgcdc-tables.%s", prefix);
    schemas->read_offset = RD_KAFKA_OFFSET_BEGINNING;
    return schemas;
}

void schema_topic_free(struct schema_topic *schemas)
{
    for (struct data_topic *topic = schemas->data_topics; topic; topic = topic->next)
        free(topic->tables);
    for (size_t i = 0; i < schemas->record_count; i++)
        schema_record_free(schemas->records[i]);
    free(schemas->records);
    arena_release(&schemas->arena);
    map_release(&schemas->entries_by_id);
    map_release(&schemas->last_entry_by_oid);
    map_release(&schemas->data_topics_by_name);
    map_release(&schemas->populated_by_topic);
    map_release(&schemas->last_snapshot_by_table);
    map_release(&schemas->last_snapshot_end_by_label);
    free(schemas->name);
    free(schemas);
}

bool schema_topic_is_same_table(const struct table_schema *a, const struct table_schema *b)
{
    return (a->oid && a->oid == b->oid) || strcmp(a->label, b->label) == 0;
}

/* Sets the schema's generation from the record's offset, which orders the schemas of a table. */
static struct schema_entry *create_entry(struct schema_topic *schemas, struct schema_record *record,
                                         int64_t offset)
{
    struct schema_entry *entry = arena_alloc(&schemas->arena, sizeof *entry);
    struct table_schema *parsed = record->schema;
    struct table_schema draft = *parsed;
    void **last_entry = map_put(&schemas->last_entry_by_oid, MAP_KEY(parsed->oid));

    draft.generation = offset + 1;
    record->schema = table_schema_derive(&draft);
    table_schema_unref(parsed);
    *entry =
        (struct schema_entry){.record = record, .schema = record->schema, .previous = *last_entry};
    *last_entry = entry;
    *map_put(&schemas->entries_by_id, span_from_text(record->entry_id)) = entry;
    return entry;
}

/* Makes `entry` the last element of its topic's `tables`, in place of the table's earlier entry. */
static void add_entry_to_data_topic(struct schema_topic *schemas, const struct schema_entry *entry,
                                    int64_t timestamp_ms)
{
    const char *name = entry->record->topic;
    void **slot = map_put(&schemas->data_topics_by_name, span_from_text(name));
    struct data_topic *topic = *slot;

    if (!topic) {
        topic = arena_alloc(&schemas->arena, sizeof *topic);
        *topic = (struct data_topic){
            .name = name, .created_ms = timestamp_ms, .next = schemas->data_topics};
        *slot = schemas->data_topics = topic;
    }

    size_t other_count = 0;
    for (size_t i = 0; i < topic->table_count; i++)
        if (!schema_topic_is_same_table(data_topic_get_table(topic, i), entry->schema))
            topic->tables[other_count++] = topic->tables[i];
    topic->table_count = other_count + 1;
    topic->tables = mem_resize(topic->tables, topic->table_count, sizeof(struct schema_entry *));
    topic->tables[other_count] = entry;
}

static void add_entry(struct schema_topic *schemas, struct schema_record *record,
                      const rd_kafka_message_t *message)
{
    struct schema_entry *entry = map_get(&schemas->entries_by_id, span_from_text(record->entry_id));

    if (!entry)
        entry = create_entry(schemas, record, message->offset);
    entry->offset = message->offset;
    add_entry_to_data_topic(schemas, entry, rd_kafka_message_timestamp(message, NULL));
}

/* Returns a key that a table keeps when it is renamed. The caller frees it. */
static char *format_table_identity(const struct schema_entry *entry)
{
    return entry->schema->oid
               ? mem_format("%" PRIu32 " %s", entry->schema->oid, entry->record->source)
               : mem_copy_text(entry->schema->label);
}

static void index_snapshot(struct schema_topic *schemas, const char *key,
                           struct control_record *snapshot)
{
    void **slot = map_put(&schemas->last_snapshot_by_table, span_from_text(key));
    const struct control_record *last = *slot;

    if (!last || last->offset < snapshot->offset)
        *slot = snapshot;
}

/* Adds `control` to the data topic of `entry`. */
static void bind_control_record(struct schema_topic *schemas, struct control_record *control,
                                const struct schema_entry *entry)
{
    struct data_topic *topic =
        map_get(&schemas->data_topics_by_name, span_from_text(entry->record->topic));

    control->entry = entry;
    control->next = topic->control_records;
    topic->control_records = control;
    if (control->record->kind == SCHEMA_RECORD_SNAPSHOT) {
        char *identity = format_table_identity(entry);

        index_snapshot(schemas, identity, control);
        index_snapshot(schemas, entry->schema->label, control);
        free(identity);
    }
}

/*
 * Binds the control records whose entries have been read. After compaction, an entry that was
 * written twice follows its control records.
 */
static void bind_control_records(struct schema_topic *schemas)
{
    for (struct control_record **link = &schemas->unbound, *control; (control = *link);) {
        const struct schema_entry *entry =
            schema_topic_find_entry(schemas, span_from_text(control->record->entry_id));

        if (entry) {
            *link = control->next;
            bind_control_record(schemas, control, entry);
        } else {
            link = &control->next;
        }
    }
}

static void add_control_record(struct schema_topic *schemas, const struct schema_record *record,
                               const rd_kafka_message_t *message)
{
    struct control_record **link = &schemas->unbound;

    while (*link)
        link = &(*link)->next;
    *link = arena_alloc(&schemas->arena, sizeof **link);
    **link = (struct control_record){.record = record,
                                     .offset = message->offset,
                                     .timestamp_ms = rd_kafka_message_timestamp(message, NULL)};
    if (record->kind == SCHEMA_RECORD_SNAPSHOT)
        *map_put(&schemas->last_snapshot_end_by_label, span_from_text(record->table_label)) =
            record->snapshot_end;
}

static bool index_record(void *context, const rd_kafka_message_t *message, struct error *err)
{
    struct schema_topic *schemas = context;
    struct schema_record *record = schema_record_parse(record_get_value(message), err);

    if (!record)
        return false;
    schemas->records = mem_grow(schemas->records, &schemas->record_capacity,
                                schemas->record_count + 1, sizeof(struct schema_record *));
    schemas->records[schemas->record_count++] = record;
    switch (record->kind) {
    case SCHEMA_RECORD_ENTRY:
        add_entry(schemas, record, message);
        break;
    case SCHEMA_RECORD_SNAPSHOT:
    case SCHEMA_RECORD_TRUNCATE:
        add_control_record(schemas, record, message);
        break;
    case SCHEMA_RECORD_POPULATED:
        *map_put(&schemas->populated_by_topic, span_from_text(record->topic)) = record->populated;
        break;
    case SCHEMA_RECORD_OTHER:
        break;
    }
    bind_control_records(schemas);
    return true;
}

bool schema_topic_refresh(struct schema_topic *schemas, struct kafka_client *standalone_consumer,
                          struct error *err)
{
    return standalone_consumer_read(standalone_consumer, schemas->name, 0, &schemas->read_offset,
                                    index_record, schemas, err);
}

const char *schema_topic_get_name(const struct schema_topic *schemas)
{
    return schemas->name;
}

int64_t schema_topic_get_read_offset(const struct schema_topic *schemas)
{
    return schemas->read_offset;
}

const struct schema_entry *schema_topic_find_entry(const struct schema_topic *schemas,
                                                   struct span id)
{
    return map_get(&schemas->entries_by_id, id);
}

const struct schema_entry *schema_topic_find_last_entry(const struct schema_topic *schemas,
                                                        const char *topic)
{
    const struct data_topic *found = schema_topic_find_data_topic(schemas, topic);

    return found ? found->tables[found->table_count - 1] : NULL;
}

const struct data_topic *schema_topic_list_data_topics(const struct schema_topic *schemas)
{
    return schemas->data_topics;
}

const struct data_topic *schema_topic_find_data_topic(const struct schema_topic *schemas,
                                                      const char *name)
{
    return map_get(&schemas->data_topics_by_name, span_from_text(name));
}

const struct control_record *schema_topic_find_last_snapshot(const struct schema_topic *schemas,
                                                             const char *label)
{
    return map_get(&schemas->last_snapshot_by_table, span_from_text(label));
}

lsn_t schema_topic_get_snapshot_lsn(const struct schema_topic *schemas, const char *label)
{
    const struct event *end = map_get(&schemas->last_snapshot_end_by_label, span_from_text(label));

    return end ? end->snapshot.lsn : LSN_NONE;
}

const char *schema_topic_get_populated(const struct schema_topic *schemas, const char *topic)
{
    const char *populated = map_get(&schemas->populated_by_topic, span_from_text(topic));

    return populated ? populated : "";
}

struct topic_baseline schema_topic_get_baseline(const struct schema_topic *schemas,
                                                const char *name)
{
    const struct data_topic *topic = schema_topic_find_data_topic(schemas, name);
    const struct control_record *oldest = NULL;

    for (size_t i = 0; topic && i < topic->table_count; i++) {
        char *identity = format_table_identity(topic->tables[i]);
        const struct control_record *snapshot =
            map_get(&schemas->last_snapshot_by_table, span_from_text(identity));
        const struct schema_entry *entry = snapshot ? snapshot->entry : NULL;
        bool is_in_topic = entry && strcmp(entry->record->topic, name) == 0;

        free(identity);
        if (!snapshot || (!is_in_topic && snapshot->offset < topic->tables[i]->offset))
            return (struct topic_baseline){0};
        if (is_in_topic && (!oldest || snapshot->offset < oldest->offset))
            oldest = snapshot;
    }
    return (struct topic_baseline){oldest, topic && !oldest};
}

struct partition_baseline topic_baseline_get_partition(struct topic_baseline baseline,
                                                       int32_t partition)
{
    if (!baseline.snapshot)
        return (struct partition_baseline){0};

    const struct snapshot_start *start = &baseline.snapshot->record->snapshot_start;
    size_t index = (size_t)partition;
    return (struct partition_baseline){
        .feed_tag = start->feed_tag,
        .sequence_number =
            index < start->sequence_number_count ? start->sequence_numbers[index] : 0,
        .cluster_id = start->cluster_id,
        .offset = index < start->offset_count ? start->offsets[index] : 0,
    };
}

const struct snapshot_event *topic_baseline_get_snapshot(struct topic_baseline baseline)
{
    ASSERT(baseline.snapshot);

    const struct schema_record *record = baseline.snapshot->record;
    return &record->snapshot_end->snapshot;
}

const struct table_schema *data_topic_get_table(const struct data_topic *topic, size_t index)
{
    return topic->tables[index]->schema;
}
