/* Compares the target's tables with the notes in their table states, and updates those notes. */
#include "target/postgres/drift.h"

#include <stdlib.h>

#include "base/units.h"
#include "base/wait.h"
#include "target/postgres/types.h"

/* Audits use at most 1/AUDIT_COST_FACTOR of the time. */
enum { MIN_AUDIT_INTERVAL_MS = 5000, AUDIT_COST_FACTOR = 100 };

static const char STATE_OIDS[] = "SELECT conrelid, oid FROM pg_constraint"
                                 " WHERE conrelid = 'pgcdc.holdings'::regclass AND contype = 'p'";

/* Lists the tables that differ from their notes, except those that were only renamed. */
/* clang-format off */
static const char CHANGED_TABLES[] =
    "SELECT h.index FROM unnest($1::int8[], $2::text[], $3::text[], $4::oid[], $5::text[])"
    "  h(index, nspname, relname, oid, fingerprint)"
    " LEFT JOIN LATERAL (SELECT oid, relkind FROM pg_class WHERE relname = h.relname::name"
    "  AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = h.nspname::name)"
    "  OFFSET 0) c ON true"
    " WHERE CASE WHEN c.oid IS NULL THEN (SELECT oid FROM pg_class WHERE oid = h.oid) IS NULL"
    "  ELSE h.fingerprint IS DISTINCT FROM " SQL_FINGERPRINT " END";
/* clang-format on */

/* The parameters of CHANGED_TABLES. */
enum { ARG_INDEXES, ARG_NSPNAMES, ARG_RELNAMES, ARG_OIDS, ARG_FINGERPRINTS, ARG_COUNT };

struct drift_detector {
    struct db *db;
    struct target_catalog *catalog;
    const struct apply_policy *policy;
    uint32_t state_table_oid; /* of pgcdc.holdings; 0 until it is read */
    uint32_t state_key_oid;   /* of its primary key */
    int64_t next_audit_ms;
    bool has_unstored_notes;
    struct arena reasons;
    struct stale_table *retyped_tables; /* found since the last commit */
    size_t retyped_count;
    size_t retyped_capacity;
};

struct drift_detector *drift_detector_new(struct db *db, struct target_catalog *catalog,
                                          const struct apply_policy *policy)
{
    struct drift_detector *detector = mem_alloc_zeroed(1, sizeof *detector);

    *detector = (struct drift_detector){.db = db, .catalog = catalog, .policy = policy};
    return detector;
}

void drift_detector_free(struct drift_detector *detector)
{
    arena_release(&detector->reasons);
    free(detector->retyped_tables);
    free(detector);
}

static bool read_state_oids(struct drift_detector *detector, struct error *err)
{
    if (detector->state_table_oid)
        return true;

    struct db_result *result = db_query_row(detector->db, STATE_OIDS, DB_NO_ARGS, err);
    if (!result)
        return error_context(err, "could not find the primary key of table pgcdc.holdings");
    detector->state_table_oid = db_get_oid(result, 0, 0);
    detector->state_key_oid = db_get_oid(result, 0, 1);
    db_result_free(result);
    return true;
}

/* Returns true if the oids in `notes` are of this database, and not of one that it is a copy of. */
static bool has_local_oids(const struct drift_detector *detector, const struct table_notes *notes)
{
    return notes->state_table_oid == detector->state_table_oid &&
           notes->state_key_oid == detector->state_key_oid;
}

/*
 * A restore creates all tables before any constraint. So a table that was restored with the state
 * has a lower oid than the state's primary key, and one that was restored later has a higher one.
 */
static bool is_same_table(const struct drift_detector *detector, const struct table_notes *notes,
                          uint32_t noted_oid, uint32_t current_oid)
{
    return noted_oid == current_oid ||
           (!has_local_oids(detector, notes) && current_oid < detector->state_key_oid);
}

/* Moves `text` into the detector's arena, and returns the copy. */
static const char *retain_reason(struct drift_detector *detector, char *text)
{
    const char *reason = arena_copy(&detector->reasons, (struct span){text, strlen(text) + 1}).data;

    free(text);
    return reason;
}

/* Returns the target's column for `noted`, or NULL. After a restore, only its name still applies.
 */
static const struct target_attribute *find_noted_column(const struct table_notes *notes,
                                                        const struct noted_column *noted,
                                                        const struct target_relation *relation)
{
    return noted->attnum && notes->oid == relation->oid
               ? target_relation_find_by_attnum(relation, noted->attnum)
               : target_relation_find_by_name(relation, noted->name);
}

static bool can_store_source_column(const struct table_schema *schema, const char *name,
                                    const struct target_attribute *attribute)
{
    int index = table_schema_find_column(schema, span_from_text(name));

    return index >= 0 && types_can_store_column(schema, &schema->columns[index], attribute);
}

/* Returns true if the change from the type of `noted` to that of `attribute` lost no value. */
static bool has_compatible_type(const struct table_schema *schema, const struct noted_column *noted,
                                const struct target_attribute *attribute)
{
    const struct column_definition *column = attribute->definition;

    return column->is_generated || strcmp(noted->type, column->type) == 0 ||
           (noted->base_type.oid == attribute->base_type.oid &&
            noted->base_type.typmod == attribute->base_type.typmod) ||
           types_is_lossless(noted->base_type, attribute->base_type) ||
           can_store_source_column(schema, noted->name, attribute) ||
           can_store_source_column(schema, column->name, attribute);
}

/* Returns the reason, which the caller frees, if ALTER TYPE may have changed stored values. */
static char *compare_types(const struct table_schema *schema, const struct table_notes *notes,
                           const struct target_relation *relation)
{
    for (size_t i = 0; i < notes->column_count; i++) {
        const struct noted_column *noted = &notes->columns[i];
        const struct target_attribute *attribute = find_noted_column(notes, noted, relation);

        if (noted->type && attribute && !has_compatible_type(schema, noted, attribute))
            return mem_format("had column \"%s\" changed from type %s to %s on the target",
                              noted->name, noted->type, attribute->definition->type);
    }
    return NULL;
}

/* An index over the leaves of the target's or the source's table. A zeroed one is empty. */
struct leaf_index {
    struct map by_oid;
    struct map by_name;
};

/* `name` may be NULL. */
static void add_leaf(struct leaf_index *index, int64_t oid, const char *name, const void *leaf)
{
    *map_put(&index->by_oid, MAP_KEY(oid)) = (void *)leaf;
    if (name)
        *map_put(&index->by_name, span_from_text(name)) = (void *)leaf;
}

static void index_source_leaves(struct leaf_index *index, const struct table_schema *schema)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->storage_count; i++)
        add_leaf(index, catalog->storage[i].oid, catalog->storage[i].relname, &catalog->storage[i]);
}

static bool has_leaf(const struct leaf_index *index, int64_t oid)
{
    return map_get(&index->by_oid, MAP_KEY(oid)) != NULL;
}

static const void *find_leaf_by_name(const struct leaf_index *index, const char *name)
{
    return map_get(&index->by_name, span_from_text(name));
}

static void release_leaf_index(struct leaf_index *index)
{
    map_release(&index->by_oid);
    map_release(&index->by_name);
}

/* Returns the reason, which the caller frees, if a leaf with rows of the source is gone. */
static char *compare_partitions(const struct drift_detector *detector,
                                const struct table_schema *schema, const struct table_notes *notes,
                                const struct target_relation *relation)
{
    struct leaf_index target = {0};
    struct leaf_index source = {0};
    char *reason = NULL;

    if (!notes->partition_count)
        return NULL;
    for (size_t i = 0; i < relation->partition_count; i++)
        add_leaf(&target, relation->partitions[i].oid, relation->partitions[i].name,
                 &relation->partitions[i]);
    index_source_leaves(&source, schema);
    for (size_t i = 0; !reason && i < notes->partition_count; i++) {
        const struct noted_partition *noted = &notes->partitions[i];
        const struct target_partition *same_name = find_leaf_by_name(&target, noted->name);

        if ((same_name && is_same_table(detector, notes, noted->oid, same_name->oid)) ||
            (has_local_oids(detector, notes) && has_leaf(&target, noted->oid)))
            continue;
        /* Retention: the source has removed these rows too, or they are old history. */
        if (!same_name && (detector->policy->appends_changes ||
                           (noted->source_oid && !has_leaf(&source, noted->source_oid))))
            continue;
        reason = mem_format("had partition %s %s on the target", noted->name,
                            same_name ? "replaced" : "dropped or detached");
    }
    release_leaf_index(&source);
    release_leaf_index(&target);
    return reason;
}

static void record_retyped_table(struct drift_detector *detector, int64_t state_id,
                                 const char *reason)
{
    detector->retyped_tables = mem_grow(detector->retyped_tables, &detector->retyped_capacity,
                                        detector->retyped_count + 1, sizeof(struct stale_table));
    detector->retyped_tables[detector->retyped_count++] = (struct stale_table){state_id, reason};
}

bool drift_compare_table(struct drift_detector *detector, const struct table_state *state,
                         const struct table_notes *notes, const struct target_relation *relation,
                         const char **reason, struct error *err)
{
    *reason = NULL;
    if (!notes->oid)
        return true;
    if (!read_state_oids(detector, err))
        return false;
    if (!relation || !is_same_table(detector, notes, notes->oid, relation->oid)) {
        *reason =
            relation ? "was dropped and created again on the target" : "is missing from the target";
        return true;
    }

    char *text = compare_types(state->schema, notes, relation);
    if (text) {
        *reason = retain_reason(detector, text);
        record_retyped_table(detector, state->id, *reason);
        return true;
    }
    text = compare_partitions(detector, state->schema, notes, relation);
    *reason = text ? retain_reason(detector, text) : NULL;
    return true;
}

static void record_column_types(struct table_notes *notes, const struct target_relation *relation)
{
    for (size_t i = 0; i < notes->column_count; i++) {
        struct noted_column *noted = &notes->columns[i];
        const struct target_attribute *attribute =
            target_relation_find_by_attnum(relation, noted->attnum);

        noted->type = attribute ? attribute->definition->type : NULL;
        noted->base_type = attribute ? attribute->base_type : (struct base_type){0};
    }
}

/*
 * Returns true if each of the source's leaves has its own on the target. Only then can no row be
 * routed to a target leaf that the source has removed.
 */
static bool mirrors_source_leaves(const struct table_schema *schema,
                                  const struct target_relation *relation)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);
    struct leaf_index target = {0};
    bool is_mirror = catalog->storage_count > 0;

    for (size_t i = 0; i < relation->partition_count; i++)
        add_leaf(&target, relation->partitions[i].oid, relation->partitions[i].relname,
                 &relation->partitions[i]);
    for (size_t i = 0; is_mirror && i < catalog->storage_count; i++) {
        const struct table_storage *leaf = &catalog->storage[i];

        is_mirror = leaf->relname && leaf->bound && !strstr(leaf->bound, " DEFAULT ") &&
                    find_leaf_by_name(&target, leaf->relname);
    }
    release_leaf_index(&target);
    return is_mirror;
}

static void record_partitions(struct table_notes *notes, const struct table_schema *schema,
                              const struct target_relation *relation)
{
    struct noted_partition *partitions =
        mem_alloc_zeroed(relation->partition_count, sizeof *partitions);
    int64_t unmatched_oid = mirrors_source_leaves(schema, relation) ? NOTED_SOURCE_OID_UNKNOWN : 0;
    struct leaf_index source = {0};
    struct leaf_index previous = {0};

    index_source_leaves(&source, schema);
    for (size_t i = 0; i < notes->partition_count; i++) {
        const struct noted_partition *noted = &notes->partitions[i];

        add_leaf(&previous, noted->oid, noted->name, noted);
        if (noted->source_oid > 0 && !has_leaf(&source, noted->source_oid))
            notes->leaf_removal_lsn = table_schema_get_seen_at(schema);
    }
    for (size_t i = 0; i < relation->partition_count; i++) {
        const struct target_partition *leaf = &relation->partitions[i];
        const struct table_storage *source_leaf = find_leaf_by_name(&source, leaf->relname);
        const struct noted_partition *noted = find_leaf_by_name(&previous, leaf->name);

        partitions[i] = (struct noted_partition){leaf->name, leaf->oid, unmatched_oid};
        if (source_leaf)
            partitions[i].source_oid = source_leaf->oid;
        else if (noted && has_leaf(&source, noted->source_oid))
            partitions[i].source_oid = noted->source_oid;
    }
    release_leaf_index(&previous);
    release_leaf_index(&source);
    free(notes->partitions);
    notes->partitions = partitions;
    notes->partition_count = relation->partition_count;
}

bool drift_record_table(struct drift_detector *detector, struct table_state *state,
                        struct table_notes *notes, const struct target_relation *relation,
                        struct error *err)
{
    if (!read_state_oids(detector, err))
        return false;
    notes->name = relation->name;
    notes->oid = relation->oid;
    notes->fingerprint = relation->fingerprint;
    notes->state_table_oid = detector->state_table_oid;
    notes->state_key_oid = detector->state_key_oid;
    notes->is_partitioned = relation->definition.is_partitioned;
    record_column_types(notes, relation);
    if (notes->is_partitioned)
        record_partitions(notes, state->schema, relation);
    /* drift_audit_ledger() reports the dirty table state to its ledger. */
    if (table_notes_store(notes, state))
        state->is_dirty = detector->has_unstored_notes = true;
    return true;
}

bool drift_refresh_table(struct drift_detector *detector, struct table_state *state,
                         struct table_notes *notes, const struct target_relation *relation,
                         const char **reason, struct error *err)
{
    if (!drift_compare_table(detector, state, notes, relation, reason, err))
        return false;
    if (!relation || !notes->oid)
        return true;
    /* A restore renumbers the columns. */
    for (size_t i = 0; notes->oid != relation->oid && i < notes->column_count; i++) {
        const struct column_definition *column =
            table_definition_find_column(&relation->definition, notes->columns[i].name, false);

        notes->columns[i].attnum = column ? column->id : 0;
    }
    return drift_record_table(detector, state, notes, relation, err);
}

/* Appends the table at `index` in the ledger to the parameters of CHANGED_TABLES. */
static void add_audit_arguments(const struct drift_detector *detector,
                                const struct table_state *state, size_t index,
                                struct buf arrays[ARG_COUNT])
{
    struct table_notes notes;

    table_notes_load(&notes, state);
    array_parameter_add(&arrays[ARG_INDEXES], format_i64((int64_t)index).text);
    array_parameter_add(&arrays[ARG_NSPNAMES], state->target_nspname);
    array_parameter_add(&arrays[ARG_RELNAMES], state->target_relname);
    array_parameter_add(&arrays[ARG_OIDS], db_format_oid(notes.oid).text);
    array_parameter_add(&arrays[ARG_FINGERPRINTS],
                        has_local_oids(detector, &notes) ? notes.fingerprint : NULL);
    table_notes_release(&notes);
}

/* Runs CHANGED_TABLES. The caller frees the result. */
static struct db_result *query_changed_tables(const struct drift_detector *detector,
                                              const struct ledger *ledger, struct error *err)
{
    struct buf arrays[ARG_COUNT] = {0};
    const char *args[ARG_COUNT];

    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *state = ledger->tables[i];

        if (state->target_notes && state->target_nspname && state->target_relname &&
            !state->stale_reason && !state->is_unpublished)
            add_audit_arguments(detector, state, i, arrays);
    }
    for (size_t i = 0; i < ARG_COUNT; i++)
        args[i] = array_parameter_finish(&arrays[i]);

    struct db_result *result =
        db_query_prepared(detector->db, CHANGED_TABLES, ARG_COUNT, args, err);
    for (size_t i = 0; i < ARG_COUNT; i++)
        buf_release(&arrays[i]);
    return result;
}

static bool audit_table(struct drift_detector *detector, struct ledger *ledger,
                        struct table_state *state, struct error *err)
{
    struct table_name name = {state->target_nspname, state->target_relname};
    struct target_relation *relation = NULL;
    struct table_notes notes;
    const char *reason = NULL;

    table_notes_load(&notes, state);

    bool ok = target_catalog_read_relation(detector->catalog, name, 0, &relation, err) &&
              drift_refresh_table(detector, state, &notes, relation, &reason, err);
    if (ok && reason)
        ledger_mark_stale(ledger, state, reason);
    table_notes_release(&notes);
    target_relation_free(relation);
    return ok;
}

static bool audit_tables(struct drift_detector *detector, struct ledger *ledger, struct error *err)
{
    if (!read_state_oids(detector, err))
        return false;

    int64_t start_ms = clock_get_monotonic_ms();
    struct db_result *result = query_changed_tables(detector, ledger, err);
    int64_t interval_ms = (clock_get_monotonic_ms() - start_ms) * AUDIT_COST_FACTOR;
    bool ok = result != NULL;

    detector->next_audit_ms =
        start_ms + (interval_ms > MIN_AUDIT_INTERVAL_MS ? interval_ms : MIN_AUDIT_INTERVAL_MS);
    for (int row = 0; ok && row < db_get_row_count(result); row++)
        ok = audit_table(detector, ledger, ledger->tables[db_get_int(result, row, 0)], err);
    db_result_free(result);
    return ok;
}

bool drift_audit_ledger(struct drift_detector *detector, struct ledger *ledger, struct error *err)
{
    if (clock_get_monotonic_ms() >= detector->next_audit_ms && !audit_tables(detector, ledger, err))
        return false;
    for (size_t i = 0; detector->has_unstored_notes && i < ledger->table_count; i++)
        if (ledger->tables[i]->is_dirty)
            ledger_mark_dirty(ledger, ledger->tables[i]);
    detector->has_unstored_notes = false;
    return true;
}

void drift_end_transaction(struct drift_detector *detector, bool is_committed)
{
    if (is_committed)
        detector->retyped_count = 0;
    else /* The rollback has discarded the results of an audit. */
        detector->next_audit_ms = 0;
}

void drift_store_retyped_tables(struct drift_detector *detector, struct postgres_state_store *store)
{
    postgres_store_mark_stale(store, detector->retyped_tables, detector->retyped_count);
}
