/* Stores Relation messages, and keeps the output's `schema` events up to date with them. */
#include "capture/stream/relation_cache.h"

#include <stdlib.h>

#include "base/invariant.h"

/* A Type message, with its names in UTF-8. */
struct type_message {
    uint32_t oid;
    char *nspname;
    char *name;
};

struct relation_cache {
    const struct selection *selection;
    struct source *source;
    struct catalog_cache *catalog_cache;
    struct writer *writer;
    struct event_output *output;

    struct relation *relations; /* a linked list, which owns them */
    struct map relations_by_oid;
    struct output_table *output_tables; /* a linked list, which owns them */
    struct map output_tables_by_label;
    uint64_t generation; /* increases when all relations must be resolved again */

    struct type_message *pending_types; /* received since the last Relation message */
    size_t pending_type_count;
    size_t pending_type_capacity;

    size_t changed_count;      /* the relations that have this `checkpoint_serial` */
    int64_t checkpoint_serial; /* the highest of any relation */

    bool needs_text_format;
};

struct relation_cache *relation_cache_new(const struct selection *selection, struct source *source,
                                          struct catalog_cache *catalog_cache,
                                          struct writer *writer, struct event_output *output)
{
    struct relation_cache *cache = mem_alloc_zeroed(1, sizeof *cache);

    *cache = (struct relation_cache){
        .selection = selection,
        .source = source,
        .catalog_cache = catalog_cache,
        .writer = writer,
        .output = output,
    };
    return cache;
}

static void clear_pending_types(struct relation_cache *cache)
{
    for (size_t i = 0; i < cache->pending_type_count; i++) {
        free(cache->pending_types[i].nspname);
        free(cache->pending_types[i].name);
    }
    cache->pending_type_count = 0;
}

static void release_relation_message(struct relation_message *message)
{
    for (size_t i = 0; i < message->column_count; i++) {
        free(message->columns[i].name);
        free(message->columns[i].type_nspname);
        free(message->columns[i].type_name);
    }
    free(message->columns);
    free(message->nspname);
    free(message->relname);
    *message = (struct relation_message){0};
}

static void free_relation(struct relation *relation)
{
    release_relation_message(&relation->message);
    table_schema_unref(relation->schema);
    writer_table_free(relation->writer_table);
    enum_labels_release(&relation->enum_labels);
    free(relation->partition_name);
    free(relation->schema_indexes);
    free(relation->is_in_identity);
    free(relation);
}

void relation_cache_free(struct relation_cache *cache)
{
    for (struct relation *relation; (relation = cache->relations); free_relation(relation))
        cache->relations = relation->next;
    for (struct output_table *table; (table = cache->output_tables); free(table)) {
        cache->output_tables = table->next;
        table_schema_unref(table->schema);
        free(table->nspname);
        free(table->relname);
    }
    map_release(&cache->relations_by_oid);
    map_release(&cache->output_tables_by_label);
    clear_pending_types(cache);
    free(cache->pending_types);
    free(cache);
}

/* Sets *decoded to a copy of `name` in UTF-8, which the caller frees. */
static bool decode_name(struct relation_cache *cache, const char *name, char **decoded,
                        struct error *err)
{
    struct buf text = {0};
    bool ok = writer_decode_text(cache->writer, span_from_text(name), &text, err);

    *decoded = mem_copy_text(buf_get_text(&text));
    buf_release(&text);
    return ok || error_context(err, "a name in the WAL");
}

bool relation_cache_add_type(struct relation_cache *cache, const struct pgoutput_message *message,
                             struct error *err)
{
    cache->pending_types = mem_grow(cache->pending_types, &cache->pending_type_capacity,
                                    cache->pending_type_count + 1, sizeof *cache->pending_types);

    struct type_message *type = &cache->pending_types[cache->pending_type_count++];

    *type = (struct type_message){.oid = message->oid};
    return decode_name(cache, message->nspname, &type->nspname, err) &&
           decode_name(cache, message->name, &type->name, err);
}

static const struct type_message *find_pending_type(const struct relation_cache *cache,
                                                    uint32_t oid)
{
    for (size_t i = 0; i < cache->pending_type_count; i++)
        if (cache->pending_types[i].oid == oid)
            return &cache->pending_types[i];
    return NULL;
}

/* Fills `copy`, which the caller releases after a failure too. */
static bool copy_relation_message(struct relation_cache *cache,
                                  const struct pgoutput_message *message,
                                  struct relation_message *copy, struct error *err)
{
    *copy = (struct relation_message){
        .oid = message->oid,
        .replica_identity = replica_identity_from_char(message->identity),
        .columns = mem_alloc_zeroed(message->column_count + 1, sizeof *copy->columns),
        .column_count = message->column_count,
    };

    bool ok = decode_name(cache, message->nspname, &copy->nspname, err) &&
              decode_name(cache, message->name, &copy->relname, err);

    for (size_t i = 0; ok && i < message->column_count; i++) {
        const struct pgoutput_column *column = &message->columns[i];
        const struct type_message *type = find_pending_type(cache, column->type);

        copy->columns[i] = (struct relation_message_column){
            .type_oid = column->type,
            .typmod = column->typmod,
            .in_identity = column->in_identity,
            .type_nspname = type ? mem_copy_text(type->nspname) : NULL,
            .type_name = type ? mem_copy_text(type->name) : NULL,
        };
        ok = decode_name(cache, column->name, &copy->columns[i].name, err);
    }
    return ok;
}

bool relation_cache_add_relation(struct relation_cache *cache,
                                 const struct pgoutput_message *message, struct error *err)
{
    struct relation_message copy;
    bool ok = copy_relation_message(cache, message, &copy, err);

    clear_pending_types(cache);
    if (!ok) {
        release_relation_message(&copy);
        return false;
    }

    void **entry = map_put(&cache->relations_by_oid, MAP_KEY(message->oid));
    struct relation *relation = *entry;

    if (!relation) {
        *entry = relation = mem_alloc_zeroed(1, sizeof *relation);
        relation->next = cache->relations;
        cache->relations = relation;
    }
    release_relation_message(&relation->message);
    relation->message = copy;
    relation->has_new_message = true;
    return true;
}

static struct output_table *get_or_add_output_table(struct relation_cache *cache,
                                                    const struct table_schema *schema)
{
    void **entry = map_put(&cache->output_tables_by_label, span_from_text(schema->label));

    if (!*entry) {
        struct output_table *table = mem_alloc_zeroed(1, sizeof *table);

        table->nspname = mem_copy_text(schema->nspname);
        table->relname = mem_copy_text(schema->relname);
        table->next = cache->output_tables;
        *entry = cache->output_tables = table;
    }
    return *entry;
}

static void set_output_schema(struct output_table *table, const struct table_schema *schema)
{
    struct table_schema *old_schema = table->schema;

    table->schema = table_schema_ref(schema);
    table_schema_unref(old_schema);
}

/*
 * Returns true if the event `written`, which may be NULL, also describes `schema`. After a column
 * was dropped, the same names can be other columns, which only the event's xid shows.
 */
static bool is_equivalent_schema(const struct table_schema *written,
                                 const struct table_schema *schema)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    if (!written || !is_same_table_definition(written, schema))
        return false;
    for (size_t i = 0; i < catalog->dropped_count; i++)
        if ((int32_t)(written->transaction.xid - catalog->dropped[i].xid) <= 0)
            return false;
    return true;
}

/*
 * Gives `relation` the schema, and writes it unless an equivalent event is in effect. `is_new`
 * means that it may differ from what the catalog cache has announced. Steals `schema`.
 */
static void set_relation_schema(struct relation_cache *cache, struct relation *relation,
                                struct table_schema *schema, bool is_new)
{
    struct output_table *table = relation->output_table = get_or_add_output_table(cache, schema);

    if (!is_equivalent_schema(table->schema, schema)) {
        set_output_schema(table, schema);
        event_output_add_schema(cache->output, schema);
        if (is_new)
            catalog_cache_record_wal_schema(cache->catalog_cache, schema);
    }
    table_schema_unref(schema);
    if (relation->schema == table->schema)
        return;
    table_schema_unref(relation->schema);
    writer_table_free(relation->writer_table);
    relation->schema = table_schema_ref(table->schema);
    relation->writer_table = writer_table_new(relation->schema);
    enum_labels_load(&relation->enum_labels, relation->schema,
                     catalog_cache_get_xmax(cache->catalog_cache));
}

static void map_tuple_columns(struct relation *relation)
{
    const struct relation_message *message = &relation->message;

    relation->schema_indexes = mem_resize(relation->schema_indexes, message->column_count + 1,
                                          sizeof *relation->schema_indexes);
    relation->is_in_identity = mem_resize(relation->is_in_identity, message->column_count + 1,
                                          sizeof *relation->is_in_identity);
    for (size_t i = 0; i < message->column_count; i++) {
        int index =
            table_schema_find_column(relation->schema, span_from_text(message->columns[i].name));

        ASSERT(index >= 0);
        relation->schema_indexes[i] = index;
        relation->is_in_identity[index] = message->columns[i].in_identity;
    }
}

static bool has_only_binary_codecs(const struct relation_cache *cache,
                                   const struct table_schema *schema)
{
    for (size_t i = 0; i < schema->column_count; i++)
        if (!writer_accepts_binary(cache->writer, schema->columns[i].codec))
            return false;
    return true;
}

/* A user-defined type that has been dropped is described as text, but its binary format is not. */
static bool has_dropped_type(const struct relation *relation)
{
    const struct relation_message *message = &relation->message;
    const struct column *columns = relation->schema->columns;

    for (size_t i = 0; i < message->column_count; i++) {
        const char *nspname = message->columns[i].type_nspname;

        if (nspname && strcmp(nspname, "pg_catalog") != 0 &&
            strcmp(columns[relation->schema_indexes[i]].base, "text") == 0)
            return true;
    }
    return false;
}

/* Fails with STATUS_RETRY if the stream must reconnect to read `relation` in the text format. */
static bool check_value_format(struct relation_cache *cache, const struct relation *relation,
                               struct error *err)
{
    if (!source_get_decoding_options(cache->source)->binary ||
        (has_only_binary_codecs(cache, relation->schema) && !has_dropped_type(relation)))
        return true;
    cache->needs_text_format = true;
    return error_set(err, STATUS_RETRY, "table %s has a type that must be read as text",
                     relation->schema->label);
}

/*
 * Returns the name by which a sink finds the leaf of `message` in the catalog of `table`, which is
 * newer than the message. The caller frees it.
 */
static char *format_partition_name(const struct relation_message *message,
                                   const struct table_schema *table)
{
    const struct table_catalog *catalog = table->catalog;
    const struct table_storage *leaf = table_catalog_find_storage(catalog, message->oid);

    if (leaf)
        return mem_format("%s.%s", leaf->nspname, leaf->relname);
    for (size_t i = 0; i < catalog->storage_count; i++)
        if (strcmp(catalog->storage[i].relname, message->relname) == 0 &&
            strcmp(catalog->storage[i].nspname, message->nspname) == 0)
            return mem_format("%s.%s#%" PRIu32, message->nspname, message->relname, message->oid);
    return mem_format("%s.%s", message->nspname, message->relname);
}

/* Decides whether `relation` is selected, and whether it is a partition of the catalog's `table`.
 */
static void classify_relation(const struct relation_cache *cache, struct relation *relation,
                              const struct table_schema *table)
{
    struct relation_message *message = &relation->message;
    bool is_leaf = table && table->oid != message->oid;

    /* Before PostgreSQL 18, renaming a schema does not send its Relation messages again. */
    if (table && !is_leaf && !relation->has_new_message &&
        catalog_cache_is_snapshot_announced(cache->catalog_cache)) {
        free(message->nspname);
        message->nspname = mem_copy_text(table->nspname);
    }
    relation->is_selected =
        (!is_leaf && selection_matches(cache->selection, message->nspname, message->relname)) ||
        (table && selection_matches(cache->selection, table->nspname, table->relname));
    relation->is_via_root = table && !is_leaf && table_schema_is_partitioned(table);
    free(relation->partition_name);
    relation->partition_name = is_leaf ? format_partition_name(message, table) : NULL;
}

static struct schema_transaction get_schema_transaction(const struct change_source *change)
{
    return (struct schema_transaction){.xid = change->xid,
                                       .commit_lsn = change->position.commit_lsn};
}

/* Computes the members of `relation` from its message and the cached catalog. */
static bool resolve_relation(struct relation_cache *cache, struct relation *relation,
                             const struct change_source *change, struct error *err)
{
    const struct table_schema *table =
        catalog_cache_find_table(cache->catalog_cache, relation->message.oid);

    classify_relation(cache, relation, table);
    if (relation->is_selected) {
        struct catalog *catalog = catalog_cache_acquire_catalog(cache->catalog_cache, err);
        struct table_schema *schema =
            catalog ? schema_builder_build(catalog, &relation->message, table,
                                           get_schema_transaction(change), err)
                    : NULL;

        if (!schema)
            return false;
        set_relation_schema(cache, relation, schema, relation->has_new_message);
        map_tuple_columns(relation);
        if (!check_value_format(cache, relation, err))
            return false;
    }
    relation->has_new_message = false;
    relation->cache_generation = cache->generation;
    source_release_sql_db(cache->source);
    return true;
}

/* Counts the first change of `relation` since the last checkpoint. */
static void count_relation(struct relation_cache *cache, struct relation *relation)
{
    relation->checkpoint_serial = cache->output->serial + 1;
    if (cache->checkpoint_serial != relation->checkpoint_serial)
        cache->changed_count = 0;
    cache->checkpoint_serial = relation->checkpoint_serial;
    cache->changed_count++;
}

bool relation_cache_needs_checkpoint(const struct relation_cache *cache)
{
    return cache->checkpoint_serial > cache->output->serial &&
           cache->changed_count >= MAX_TABLES_PER_CHECKPOINT;
}

struct relation *relation_cache_prepare_change(struct relation_cache *cache, uint32_t oid,
                                               const struct change_source *change,
                                               struct error *err)
{
    struct relation *relation = map_get(&cache->relations_by_oid, MAP_KEY(oid));

    if (!relation) {
        error_set(err, STATUS_PERMANENT,
                  "the server sent a change of relation %" PRIu32 " without a Relation message",
                  oid);
        return NULL;
    }
    if (relation->checkpoint_serial != cache->output->serial + 1)
        count_relation(cache, relation);
    if (!relation->has_new_message && relation->cache_generation == cache->generation &&
        (!relation->is_selected || relation->output_table->schema == relation->schema))
        return relation;
    if (relation->has_new_message &&
        !catalog_cache_wait_for_table(cache->catalog_cache, oid, change->xid,
                                      change->position.commit_lsn, err))
        return NULL;
    return resolve_relation(cache, relation, change, err) ? relation : NULL;
}

/* Writes the schema of `relation` with `transaction`, unless that very event is in effect. */
static void write_schema_for_transaction(struct relation_cache *cache, struct relation *relation,
                                         struct schema_transaction transaction)
{
    struct table_schema draft = *relation->schema;

    draft.transaction = transaction;

    struct table_schema *schema = table_schema_derive(&draft);

    if (!table_schema_equals(schema, relation->schema))
        relation_cache_invalidate_table(cache, schema);
    set_relation_schema(cache, relation, schema, false);
}

/* Returns true if the catalog shows a rewrite that a sink must be able to attribute to a TRUNCATE.
 */
static bool has_recent_rewrite(const struct table_schema *schema)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->storage_count; i++)
        if (catalog->storage[i].xid)
            return true;
    return false;
}

struct relation *relation_cache_prepare_truncate(struct relation_cache *cache, uint32_t oid,
                                                 const struct change_source *change,
                                                 struct error *err)
{
    struct relation *relation = relation_cache_prepare_change(cache, oid, change, err);
    struct schema_transaction transaction = get_schema_transaction(change);

    transaction.has_truncate = true;
    if (relation && relation->is_selected && has_recent_rewrite(relation->schema))
        write_schema_for_transaction(cache, relation, transaction);
    return relation;
}

static bool write_schema_with_labels(struct relation_cache *cache, struct relation *relation,
                                     const struct enum_label_findings *findings,
                                     const struct change_source *change, struct error *err)
{
    if (!catalog_cache_wait_for_transaction(cache->catalog_cache, change->xid,
                                            change->position.commit_lsn, err))
        return false;

    struct catalog *catalog = catalog_cache_acquire_catalog(cache->catalog_cache, err);
    struct table_schema *schema =
        catalog ? schema_builder_update_labels(catalog, &relation->message, relation->schema,
                                               findings, err)
                : NULL;

    if (!schema)
        return false;
    set_relation_schema(cache, relation, schema, true);
    return true;
}

bool relation_cache_check_enum_labels(struct relation_cache *cache, struct relation *relation,
                                      const struct cell *row, const struct change_source *change,
                                      struct error *err)
{
    struct enum_label_findings findings =
        enum_labels_check_row(&relation->enum_labels, row, change->xid);

    if (findings.has_renamed_label) {
        struct schema_transaction transaction = get_schema_transaction(change);

        transaction.has_renamed_label = true;
        write_schema_for_transaction(cache, relation, transaction);
    }
    if (findings.unknown_count == 0)
        return true;

    bool ok = write_schema_with_labels(cache, relation, &findings, change, err);

    enum_label_findings_release(&findings);
    return ok;
}

void relation_cache_invalidate_all(struct relation_cache *cache)
{
    for (struct output_table *table = cache->output_tables; table; table = table->next)
        set_output_schema(table, NULL);
    cache->generation++;
}

void relation_cache_invalidate_table(struct relation_cache *cache,
                                     const struct table_schema *schema)
{
    struct output_table *table =
        map_get(&cache->output_tables_by_label, span_from_text(schema->label));

    if (table)
        set_output_schema(table, NULL);
}

bool relation_cache_needs_text_format(const struct relation_cache *cache)
{
    return cache->needs_text_format;
}

bool relation_cache_can_use_binary_format(const struct relation_cache *cache)
{
    const struct selected_tables *tables = catalog_cache_get_tables(cache->catalog_cache);

    for (size_t i = 0; i < tables->count; i++)
        if (!has_only_binary_codecs(cache, tables->schemas[i]))
            return false;
    return !cache->needs_text_format;
}
