/* Chooses a table's topic name, with a hash suffix if it collides with another table's. */
#include "kafka/producer/topic_names.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/map.h"
#include "kafka/topic.h"
#include "kafka/topic_config.h"

/* A topic that this process has assigned. The schema topic may not list it yet. */
struct topic_assignment {
    struct table_schema *table;
    struct topic_assignment *next;
};

struct topic_assigner {
    const char *prefix;
    const struct schema_topic *schemas;
    struct kafka_client *standalone_consumer;
    struct topic_assignment *assignments;
    struct map assignments_by_key; /* see make_collision_key() */
};

enum topic_owner { OWNER_NONE, OWNER_THIS_TABLE, OWNER_OTHER_TABLE };

struct topic_assigner *topic_assigner_new(const char *prefix, const struct schema_topic *schemas,
                                          struct kafka_client *standalone_consumer)
{
    struct topic_assigner *assigner = mem_alloc_zeroed(1, sizeof *assigner);

    assigner->prefix = prefix;
    assigner->schemas = schemas;
    assigner->standalone_consumer = standalone_consumer;
    return assigner;
}

/* Returns `topic` with underscores for dots, which the caller frees. Kafka rejects two topics whose
 * names differ only in these characters. */
static char *make_collision_key(const char *topic)
{
    char *key = mem_copy_text(topic);

    for (char *dot = key; (dot = strchr(dot, '.'));)
        *dot = '_';
    return key;
}

static bool is_colliding(const char *topic, const char *collision_key)
{
    for (; *topic && (*topic == '.' ? '_' : *topic) == *collision_key; topic++)
        collision_key++;
    return !*topic && !*collision_key;
}

static enum topic_owner find_owner(const struct topic_assigner *assigner, const char *topic,
                                   const struct table_schema *table)
{
    const struct data_topic *listed = schema_topic_find_data_topic(assigner->schemas, topic);

    for (size_t i = 0; listed && i < listed->table_count; i++)
        if (schema_topic_is_same_table(data_topic_get_table(listed, i), table))
            return OWNER_THIS_TABLE;

    char *key = make_collision_key(topic);
    const struct topic_assignment *assigned =
        map_get(&assigner->assignments_by_key, span_from_text(key));
    bool is_listed = listed != NULL;
    for (listed = schema_topic_list_data_topics(assigner->schemas);
         listed && !is_listed && !assigned; listed = listed->next)
        is_listed = is_colliding(listed->name, key);
    free(key);
    if (assigned)
        return schema_topic_is_same_table(assigned->table, table) ? OWNER_THIS_TABLE
                                                                  : OWNER_OTHER_TABLE;
    return is_listed ? OWNER_OTHER_TABLE : OWNER_NONE;
}

static void record_assignment(struct topic_assigner *assigner, const char *topic,
                              const struct table_schema *table)
{
    char *key = make_collision_key(topic);
    struct topic_assignment **slot =
        (struct topic_assignment **)map_put(&assigner->assignments_by_key, span_from_text(key));

    if (!*slot) {
        *slot = mem_alloc_zeroed(1, sizeof **slot);
        (*slot)->next = assigner->assignments;
        assigner->assignments = *slot;
    }
    table_schema_unref((*slot)->table);
    (*slot)->table = table_schema_ref(table);
    free(key);
}

/* pgcdc 1.0.0 wrote several tables to one topic. That is safe only without compaction. */
static bool check_shared_topic(struct topic_assigner *assigner, const char *topic,
                               struct error *err)
{
    const struct data_topic *listed = schema_topic_find_data_topic(assigner->schemas, topic);
    int32_t partition_count;

    if (!listed || listed->table_count < 2)
        return true;
    if (!topic_fetch_partition_count(assigner->standalone_consumer, topic, &partition_count, err))
        return false;
    if (!partition_count || !topic_may_be_compacted(assigner->standalone_consumer, topic))
        return true;
    error_set(err, STATUS_PERMANENT, "tables %s and %s share topic \"%s\", which may be compacted",
              data_topic_get_table(listed, 0)->label, data_topic_get_table(listed, 1)->label,
              topic);
    error_detail(err, "Compaction removes the rows of one table for equal keys of the other.");
    return error_hint(err, "Use a new --topic-prefix, which gives each table its own topic; or set "
                           "cleanup.policy=delete, and produce a new snapshot of both tables.");
}

char *topic_assigner_assign(struct topic_assigner *assigner, const struct table_schema *table,
                            struct error *err)
{
    struct stable_hash hash = stable_hash_compute(span_from_text(table->label));
    char *plain = topic_format_name("%s.%s.%s", assigner->prefix, table->nspname, table->relname);
    char *suffixed =
        mem_format("%.*s-%s", MAX_TOPIC_NAME_LENGTH - (int)sizeof hash.text, plain, hash.text);
    bool had_suffix = find_owner(assigner, suffixed, table) == OWNER_THIS_TABLE;
    bool needs_suffix = had_suffix || find_owner(assigner, plain, table) == OWNER_OTHER_TABLE;
    char *topic = needs_suffix ? suffixed : plain;

    if (needs_suffix && !had_suffix)
        log_warning("table %s is written to topic \"%s\", since the name \"%s\" collides with "
                    "another table's topic",
                    table->label, suffixed, plain);
    free(needs_suffix ? plain : suffixed);
    record_assignment(assigner, topic, table);
    if (check_shared_topic(assigner, topic, err))
        return topic;
    free(topic);
    return NULL;
}

void topic_assigner_free(struct topic_assigner *assigner)
{
    for (struct topic_assignment *assignment = assigner->assignments, *next; assignment;
         assignment = next) {
        next = assignment->next;
        table_schema_unref(assignment->table);
        free(assignment);
    }
    map_release(&assigner->assignments_by_key);
    free(assigner);
}
