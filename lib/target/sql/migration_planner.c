/* Plans the DDL steps of a table: it matches the columns, then plans indexes, columns and the key.
 */
#include "target/sql/migration_planner.h"

#include <stdlib.h>

#include "model/schema_diff.h"
#include "target/sql/dialect.h"

/* The id of a column that has `is_omitted`. It is in no index. */
enum { OMITTED_COLUMN_ID = -1 };

/* The state of one call of migration_plan_table() for an existing table. */
struct migration_planner {
    struct migration_plan *plan;
    const struct migration_request *request;
    const struct sql_dialect *dialect;
    const struct apply_policy *policy;
    const struct table_definition *definition;
    const struct table_schema *schema;
    const struct table_schema *baseline; /* may be NULL */
    struct schema_diff diff;             /* from `baseline` to `schema` */
};

/* Appends `step`, and steals its strings. */
static void add_step(struct migration_plan *plan, struct ddl_step step)
{
    plan->steps = mem_grow(plan->steps, &plan->step_capacity, plan->step_count + 1, sizeof step);
    plan->steps[plan->step_count++] = step;
}

static void add_replica_identity_step(struct migration_plan *plan, enum target_identity identity,
                                      bool is_optional)
{
    add_step(plan, (struct ddl_step){.kind = DDL_SET_REPLICA_IDENTITY,
                                     .replica_identity = identity,
                                     .is_optional = is_optional});
}

/* Column matching */

static const struct column_definition *find_by_name(const struct migration_planner *planner,
                                                    const char *name)
{
    return table_definition_find_column(planner->definition, name, planner->dialect->ignores_case);
}

/* Returns the id that a column of the baseline had on the target, or 0 if that is unknown. */
static int get_previous_id(const struct migration_planner *planner, size_t baseline_index)
{
    const int *ids = planner->request->previous_column_ids;

    return ids ? ids[baseline_index] : 0;
}

/* Returns the target's column for a column of the baseline, under any name; or NULL. */
static const struct column_definition *find_by_baseline(const struct migration_planner *planner,
                                                        size_t baseline_index)
{
    int id = get_previous_id(planner, baseline_index);

    return id ? table_definition_find_column_by_id(planner->definition, id)
              : find_by_name(planner, planner->baseline->columns[baseline_index].name);
}

/*
 * For a column of the baseline that the target lacks: returns true if a user who runs the DDL has
 * dropped it ahead of the source, so that its last values cannot be stored.
 */
static bool is_dropped_ahead(const struct migration_planner *planner, size_t baseline_index)
{
    int index = planner->diff.new_indexes[baseline_index];

    return !planner->policy->runs_ddl && !planner->request->is_replaced && index >= 0 &&
           get_previous_id(planner, baseline_index) && !planner->schema->columns[index].in_key &&
           !planner->diff.columns[index].is_renamed;
}

static int get_target_index(const struct migration_planner *planner,
                            const struct column_definition *existing)
{
    return existing ? (int)(existing - planner->definition->columns) : TARGET_COLUMN_MISSING;
}

/* Implements target_column_lookup.find_by_name. */
static int find_index_by_name(void *context, const char *name)
{
    return get_target_index(context, find_by_name(context, name));
}

/* Implements target_column_lookup.find_old_column. */
static int find_index_by_baseline(void *context, size_t baseline_index)
{
    const struct column_definition *existing = find_by_baseline(context, baseline_index);

    return !existing && is_dropped_ahead(context, baseline_index)
               ? TARGET_COLUMN_IGNORED
               : get_target_index(context, existing);
}

static bool has_column_with_exact_name(const struct migration_planner *planner, const char *name)
{
    return table_definition_find_column(planner->definition, name, false) != NULL;
}

/* Returns true if the column names show that a user has already migrated the table. */
static bool is_already_migrated(const struct migration_planner *planner)
{
    bool has_other_names = false;

    for (size_t i = 0; i < planner->schema->column_count; i++) {
        const struct column *column = &planner->schema->columns[i];

        if (!has_column_with_exact_name(planner, column->name))
            return false;
        has_other_names |= !column->is_metadata &&
                           table_schema_find_column(planner->baseline, column->name_span) < 0;
    }
    for (size_t i = 0; i < planner->baseline->column_count; i++) {
        const struct column *column = &planner->baseline->columns[i];

        if (table_schema_find_column(planner->schema, column->name_span) >= 0)
            continue;
        if (has_column_with_exact_name(planner, column->name))
            return false;
        has_other_names = true;
    }
    return has_other_names;
}

/* Fills the plan's `columns`, `existing_roles` and `resync_reason`. */
static void match_columns(struct migration_planner *planner)
{
    struct migration_plan *plan = planner->plan;
    bool has_ids = planner->dialect->has_column_ids;
    bool keeps_own_rows = !planner->request->is_replaced && !planner->policy->shares_tables;
    const struct target_column_lookup lookup = {
        .column_count = planner->definition->column_count,
        .find_by_name = find_index_by_name,
        .find_old_column = find_index_by_baseline,
        .context = planner,
        .ignores_old_schema = !has_ids && planner->baseline && is_already_migrated(planner),
        .reuses_dropped = !has_ids || planner->policy->shares_tables,
    };
    struct target_column_match match = {0};

    schema_diff_match_target(&planner->diff, &lookup, &match);
    plan->existing_roles = mem_alloc_zeroed(lookup.column_count, sizeof *plan->existing_roles);
    for (size_t i = 0; i < lookup.column_count; i++)
        if (match.is_dropped[i])
            plan->existing_roles[i] = EXISTING_COLUMN_DROPPED;
    for (size_t i = 0; i < planner->schema->column_count; i++) {
        struct column_plan *column = &plan->columns[i];
        int target_index = match.target_indexes[i];

        column->previous = planner->diff.columns[i].old_column;
        column->is_omitted = target_index == TARGET_COLUMN_IGNORED;
        column->needs_fill = planner->baseline && !column->previous && keeps_own_rows &&
                             !planner->schema->columns[i].is_metadata;
        if (target_index >= 0) {
            column->existing = &planner->definition->columns[target_index];
            plan->existing_roles[target_index] = EXISTING_COLUMN_MATCHED;
        } else if (column->previous && !column->is_omitted && keeps_own_rows) {
            plan->resync_reason = "lacked one of its columns on the target";
        }
    }
    target_column_match_release(&match);
}

/* Column steps */

/* A shared table may hold other feeds' values in a dropped column, so that only becomes nullable.
 */
static void plan_dropped_columns(struct migration_planner *planner)
{
    bool is_shared = planner->policy->shares_tables;

    for (size_t i = 0; i < planner->definition->column_count; i++) {
        const struct column_definition *existing = &planner->definition->columns[i];

        if (planner->plan->existing_roles[i] != EXISTING_COLUMN_DROPPED ||
            (is_shared && !(existing->is_not_null && planner->dialect->can_alter_columns)))
            continue;
        add_step(planner->plan,
                 (struct ddl_step){.kind = is_shared ? DDL_DROP_NOT_NULL : DDL_DROP_COLUMN,
                                   .existing = existing,
                                   .column_name = mem_copy_text(existing->name)});
    }
}

static bool needs_rename(const struct migration_planner *planner, size_t index)
{
    const struct column_plan *column = &planner->plan->columns[index];

    if (!planner->baseline || !column->existing ||
        strcmp(column->existing->name, planner->schema->columns[index].name) == 0)
        return false;
    /* A column to which a user has given a third name keeps it. */
    return !planner->dialect->has_column_ids ||
           (column->previous && strcmp(column->existing->name, column->previous->name) == 0);
}

/* Returns true if another column of the schema needs the present name of column `index`. */
static bool needs_temporary_name(const struct migration_planner *planner, size_t index)
{
    const struct column_definition *existing = planner->plan->columns[index].existing;

    return table_schema_find_column(planner->schema, span_from_text(existing->name)) >= 0;
}

/* Steals both names. */
static void add_rename_step(struct migration_plan *plan, size_t index, char *name, char *new_name)
{
    add_step(plan, (struct ddl_step){.kind = DDL_RENAME_COLUMN,
                                     .column_index = index,
                                     .existing = plan->columns[index].existing,
                                     .column_name = name,
                                     .new_column_name = new_name});
}

static char *format_temporary_name(size_t index)
{
    return mem_format("_cdc_renaming_%zu", index);
}

/* Renames can form a cycle, so a column whose name is needed first gets a temporary one. */
static void plan_renamed_columns(struct migration_planner *planner)
{
    struct migration_plan *plan = planner->plan;

    for (size_t i = 0; i < planner->schema->column_count; i++)
        if (needs_rename(planner, i) && needs_temporary_name(planner, i))
            add_rename_step(plan, i, mem_copy_text(plan->columns[i].existing->name),
                            format_temporary_name(i));
    for (size_t i = 0; i < planner->schema->column_count; i++)
        if (needs_rename(planner, i))
            add_rename_step(plan, i,
                            needs_temporary_name(planner, i)
                                ? format_temporary_name(i)
                                : mem_copy_text(plan->columns[i].existing->name),
                            mem_copy_text(planner->schema->columns[i].name));
}

/* Adds a step for the matched column `index`, which runs after the renames. */
static void add_column_step(struct migration_planner *planner, enum ddl_step_kind kind,
                            size_t index)
{
    const struct column_definition *existing = planner->plan->columns[index].existing;
    const char *name =
        needs_rename(planner, index) ? planner->schema->columns[index].name : existing->name;

    add_step(planner->plan, (struct ddl_step){.kind = kind,
                                              .column_index = index,
                                              .existing = existing,
                                              .column_name = mem_copy_text(name)});
}

/* Returns the entry of column `index` in the baseline's catalog, or NULL. */
static const struct catalog_column *get_previous_facts(const struct migration_planner *planner,
                                                       size_t index)
{
    const struct column *previous = planner->plan->columns[index].previous;

    return previous ? table_schema_get_catalog_column(planner->baseline, previous) : NULL;
}

/* Returns true if the target's column is NOT NULL, and may now be sent a null. */
static bool must_drop_not_null(const struct migration_planner *planner, size_t index)
{
    const struct column *column = &planner->schema->columns[index];
    const struct column_plan *match = &planner->plan->columns[index];

    if (!match->existing->is_not_null || match->existing->is_generated || column->in_key ||
        column->is_metadata)
        return false;
    /* Tombstones, and the deletes in a history, have only their key. */
    if (planner->policy->metadata_kind != METADATA_NONE || column->is_unproven)
        return true;

    const struct catalog_column *facts = table_schema_get_catalog_column(planner->schema, column);
    const struct catalog_column *previous_facts = get_previous_facts(planner, index);
    return match->previous && facts && !facts->not_null &&
           (match->previous->in_key || (previous_facts && previous_facts->not_null));
}

/* Returns true if the target generates a column that the source no longer generates that way. */
static bool has_outdated_expression(const struct migration_planner *planner, size_t index)
{
    const struct column_plan *match = &planner->plan->columns[index];

    if (!planner->baseline || planner->policy->shares_tables || !match->existing->is_generated)
        return false;

    const struct catalog_column *facts =
        table_schema_get_catalog_column(planner->schema, &planner->schema->columns[index]);
    const struct catalog_column *previous_facts = get_previous_facts(planner, index);
    if (!match->previous)
        return !facts || !facts->is_generated;
    return facts && previous_facts && previous_facts->is_generated &&
           previous_facts->stamp != facts->stamp;
}

bool migration_is_column_unchanged(const struct table_schema *previous_schema,
                                   const struct column *column)
{
    int index = previous_schema ? table_schema_find_column(previous_schema, column->name_span) : -1;

    return index >= 0 && column_equals(&previous_schema->columns[index], column);
}

/* A type that a user chose for the column stays, as long as it can store the values. */
static bool must_alter_type(const struct migration_planner *planner, size_t index)
{
    const struct column *column = &planner->schema->columns[index];
    const struct column_plan *match = &planner->plan->columns[index];
    const struct column *previous = match->previous;

    if (!previous)
        return false;
    if (previous->is_unproven && planner->request->is_replaced)
        return true;

    bool is_same_type =
        strcmp(previous->base, column->base) == 0 && strcmp(previous->type, column->type) == 0;
    bool user_chose_text =
        strcmp(match->existing->type, "text") == 0 && strcmp(previous->base, "text") != 0;
    return !is_same_type && !user_chose_text;
}

static void plan_matched_column(struct migration_planner *planner, size_t index)
{
    const struct table_schema *previous_schema = planner->request->previous_schema;
    const struct column *column = &planner->schema->columns[index];
    const struct column *previous = planner->plan->columns[index].previous;

    if (must_drop_not_null(planner, index))
        add_column_step(planner, DDL_DROP_NOT_NULL, index);
    if (has_outdated_expression(planner, index))
        add_column_step(planner, DDL_DROP_EXPRESSION, index);
    if (migration_is_column_unchanged(previous_schema, column))
        return;

    bool has_same_base = !previous || strcmp(previous->base, column->base) == 0;
    bool keeps_history = planner->policy->appends_changes && previous_schema &&
                         !column->is_metadata && !planner->schema->is_inferred;

    if (column->enum_type && has_same_base)
        add_column_step(planner, DDL_ADD_ENUM_LABELS, index);
    /* A column of a history or a shared table must still store the values of its former types. */
    if (keeps_history || (planner->policy->shares_tables && !has_same_base))
        add_column_step(planner, DDL_WIDEN_COLUMN_TYPE, index);
    else if (must_alter_type(planner, index))
        add_column_step(planner, DDL_ALTER_COLUMN_TYPE, index);
}

static void plan_columns(struct migration_planner *planner)
{
    plan_dropped_columns(planner);
    plan_renamed_columns(planner);
    for (size_t i = 0; i < planner->schema->column_count; i++) {
        const struct column_plan *column = &planner->plan->columns[i];

        if (!column->existing && !column->is_omitted)
            add_step(planner->plan, (struct ddl_step){.kind = DDL_ADD_COLUMN, .column_index = i});
        else if (column->existing && planner->dialect->can_alter_columns)
            plan_matched_column(planner, i);
    }
}

/* Keys and unique indexes */

/* The key and the unique indexes of a source schema, by the ids of the target's columns. */
struct source_constraints {
    struct column_id_list key;
    struct column_id_list *unique;
    size_t unique_count;
};

/* Returns the target's id for a column of planner->schema or planner->baseline; 0 if it has none.
 */
static int get_target_id(const struct migration_planner *planner, const struct table_schema *schema,
                         size_t index)
{
    const struct column_plan *columns = planner->plan->columns;

    if (schema == planner->schema && columns[index].is_omitted)
        return OMITTED_COLUMN_ID;

    const struct column_definition *existing =
        schema == planner->schema ? columns[index].existing : find_by_baseline(planner, index);
    return existing ? existing->id : 0;
}

static struct column_id_list map_unique_index(const struct migration_planner *planner,
                                              const struct table_schema *schema,
                                              const struct unique_index *unique)
{
    struct column_id_list list = {mem_alloc_zeroed(unique->count, sizeof(int)), unique->count};

    for (size_t k = 0; k < unique->count; k++)
        for (size_t i = 0; i < schema->column_count; i++)
            if (schema->columns[i].number == unique->numbers[k])
                list.ids[k] = get_target_id(planner, schema, i);
    return list;
}

/* `schema` is planner->schema or planner->baseline, and may be NULL. */
static struct source_constraints map_constraints(const struct migration_planner *planner,
                                                 const struct table_schema *schema)
{
    if (!schema)
        return (struct source_constraints){0};

    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);
    struct source_constraints constraints = {
        .key = {mem_alloc_zeroed(schema->key_count, sizeof(int)), schema->key_count},
        .unique = mem_alloc_zeroed(catalog->unique_count, sizeof(struct column_id_list)),
        .unique_count = catalog->unique_count,
    };

    for (size_t k = 0; k < schema->key_count; k++)
        constraints.key.ids[k] = get_target_id(planner, schema, schema->key[k]);
    for (size_t i = 0; i < catalog->unique_count; i++)
        constraints.unique[i] = map_unique_index(planner, schema, &catalog->unique[i]);
    return constraints;
}

static void release_constraints(struct source_constraints *constraints)
{
    for (size_t i = 0; i < constraints->unique_count; i++)
        free(constraints->unique[i].ids);
    free(constraints->unique);
    free(constraints->key.ids);
}

/* Returns true if `subset` is not empty, and `superset` has each of its ids. */
static bool is_subset(struct column_id_list subset, struct column_id_list superset)
{
    for (size_t i = 0; i < subset.count; i++)
        if (!column_id_list_contains(superset, subset.ids[i]))
            return false;
    return subset.count > 0;
}

/* Returns true if `index` is a unique index on exactly `columns`. */
static bool is_unique_index_on(const struct index_definition *index, struct column_id_list columns)
{
    return index->supports_equality && index->is_unique && is_subset(columns, index->columns) &&
           is_subset(index->columns, columns);
}

/*
 * Returns true if `index`, which enforces the former key, must go even though the source's catalog
 * may list it as unique. The catalog can be newer than the change, so the WAL has priority.
 */
static bool is_former_key_dropped(const struct migration_planner *planner,
                                  const struct index_definition *index)
{
    return planner->definition->is_created_by_pgcdc ||
           (index->is_primary && planner->baseline->replica_identity != REPLICA_IDENTITY_INDEX &&
            planner->schema->replica_identity != REPLICA_IDENTITY_INDEX);
}

/* Returns true if the source had `index`, and may now send rows that violate it. */
static bool is_index_outdated(const struct migration_planner *planner,
                              const struct source_constraints *previous,
                              const struct source_constraints *current,
                              const struct index_definition *index)
{
    bool was_key = planner->diff.is_key_changed && is_unique_index_on(index, previous->key);
    bool was_unique = was_key;
    bool is_unique = is_subset(current->key, index->columns) || planner->policy->shares_tables ||
                     !table_catalog_get_or_empty(planner->schema->catalog)->has_unique;

    for (size_t i = 0; i < previous->unique_count; i++)
        was_unique |= is_unique_index_on(index, previous->unique[i]);
    for (size_t i = 0; i < current->unique_count; i++)
        is_unique |= is_subset(current->unique[i], index->columns);
    return (was_key && is_former_key_dropped(planner, index)) || (was_unique && !is_unique);
}

/*
 * With row versions, tombstones and rows that arrive out of order overlap with live rows. So an
 * exclusion constraint on key columns, such as a key WITHOUT OVERLAPS, cannot hold.
 */
static bool rejects_tombstones(const struct migration_planner *planner, struct column_id_list key,
                               const struct index_definition *index)
{
    return planner->policy->versions_rows && index->is_exclusion && is_subset(index->columns, key);
}

static void plan_index_drop(struct migration_planner *planner, const struct index_definition *index,
                            bool is_optional)
{
    add_step(planner->plan,
             (struct ddl_step){.kind = DDL_DROP_INDEX, .index = index, .is_optional = is_optional});
    if (index->is_replica_identity ||
        (index->is_primary && planner->definition->replica_identity == TARGET_IDENTITY_DEFAULT)) {
        add_replica_identity_step(planner->plan, TARGET_IDENTITY_FULL, false);
        planner->plan->resets_replica_identity = true;
    }
}

/* Drops the indexes that would reject the source's rows. Returns true if a key must be added. */
static bool plan_index_drops(struct migration_planner *planner)
{
    const struct table_definition *definition = planner->definition;
    struct source_constraints previous = map_constraints(planner, planner->baseline);
    struct source_constraints current = map_constraints(planner, planner->schema);
    bool had_key_index = false;
    bool keeps_key_index = false;

    for (size_t i = 0; i < definition->index_count; i++) {
        const struct index_definition *index = &definition->indexes[i];
        bool covers_key = index_definition_covers_key(index, current.key);

        had_key_index |= covers_key;
        if (rejects_tombstones(planner, current.key, index))
            plan_index_drop(planner, index, false);
        /* If a foreign key depends on the index it stays, and only a row that violates it fails. */
        else if (planner->baseline && is_index_outdated(planner, &previous, &current, index))
            plan_index_drop(planner, index, true);
        else
            keeps_key_index |= covers_key;
    }
    release_constraints(&previous);
    release_constraints(&current);
    return planner->schema->key_count && !keeps_key_index &&
           (planner->diff.is_key_changed || had_key_index);
}

/* Returns true if the key can be built after the snapshot's rows, which is faster. */
static bool can_defer_key(const struct migration_request *request)
{
    return request->dialect->can_alter_columns && request->is_replaced &&
           request->schema->key_count && request->policy->metadata_kind == METADATA_NONE &&
           request->policy->runs_ddl;
}

static void add_key_steps(struct migration_plan *plan)
{
    add_step(plan, (struct ddl_step){.kind = DDL_ADD_KEY});
    if (plan->resets_replica_identity)
        add_replica_identity_step(plan, TARGET_IDENTITY_DEFAULT, false);
}

static void plan_new_key(struct migration_planner *planner)
{
    struct migration_plan *plan = planner->plan;
    const struct table_definition *definition = planner->definition;

    /* An earlier plan set REPLICA IDENTITY FULL because the table had no key. */
    if (planner->baseline && !planner->baseline->key_count && definition->is_created_by_pgcdc &&
        definition->replica_identity == TARGET_IDENTITY_FULL)
        plan->resets_replica_identity = true;
    /* Tombstones have no value in the new key. */
    if (planner->policy->versions_rows && find_by_name(planner, "_cdc_deleted"))
        add_step(plan, (struct ddl_step){.kind = DDL_DELETE_TOMBSTONES});
    plan->is_key_deferred = can_defer_key(planner->request);
    if (!plan->is_key_deferred)
        add_key_steps(plan);
}

/* A target that publishes a table rejects UPDATE and DELETE unless it has a replica identity. */
static bool lacks_replica_identity(const struct migration_planner *planner)
{
    const struct table_definition *definition = planner->definition;

    return !planner->schema->key_count && !planner->plan->resets_replica_identity &&
           planner->policy->runs_ddl && definition->is_created_by_pgcdc &&
           definition->replica_identity == TARGET_IDENTITY_DEFAULT &&
           !table_definition_has_primary_index(definition);
}

/* Whole tables */

static bool may_lack_partitions(const struct migration_planner *planner)
{
    const struct table_schema *previous = planner->request->previous_schema;
    const struct table_catalog *catalog = planner->schema->catalog;

    return planner->definition->is_partitioned && planner->policy->runs_ddl && catalog &&
           (!previous || planner->request->is_replaced ||
            !table_catalog_has_same_storage(previous->catalog, catalog));
}

/* Plans for a dialect with `can_alter_columns`. */
static void plan_alteration(struct migration_planner *planner)
{
    bool needs_key = plan_index_drops(planner);

    plan_columns(planner);
    if (may_lack_partitions(planner))
        add_step(planner->plan, (struct ddl_step){.kind = DDL_ADD_PARTITIONS});
    if (needs_key)
        plan_new_key(planner);
    /* The step is optional, because the table may have another owner by now. */
    else if (lacks_replica_identity(planner))
        add_replica_identity_step(planner->plan, TARGET_IDENTITY_FULL, true);
}

static bool has_same_primary_key(const struct migration_planner *planner)
{
    const struct table_schema *schema = planner->schema;
    const struct column_plan *columns = planner->plan->columns;
    size_t key_column_count = 0;

    for (size_t i = 0; i < planner->definition->column_count; i++)
        key_column_count += planner->definition->columns[i].is_in_primary_key;
    for (size_t k = 0; k < schema->key_count; k++) {
        const struct column_definition *existing = columns[schema->key[k]].existing;

        if (!existing || !existing->is_in_primary_key)
            return false;
    }
    return key_column_count == schema->key_count;
}

static bool has_retyped_column(const struct migration_planner *planner)
{
    const struct table_schema *schema = planner->schema;

    for (size_t i = 0; !schema->is_inferred && i < schema->column_count; i++) {
        const struct column_definition *existing = planner->plan->columns[i].existing;

        if (existing && planner->dialect->needs_other_type(existing, &schema->columns[i]))
            return true;
    }
    return false;
}

/* Plans for a dialect without `can_alter_columns`. Only pgcdc's own tables are rebuilt. */
static void plan_alteration_or_rebuild(struct migration_planner *planner)
{
    struct migration_plan *plan = planner->plan;

    plan->has_same_primary_key = has_same_primary_key(planner);
    if (planner->definition->is_created_by_pgcdc && !planner->policy->shares_tables &&
        (!plan->has_same_primary_key || has_retyped_column(planner)))
        add_step(plan, (struct ddl_step){.kind = DDL_REBUILD_TABLE});
    else
        plan_columns(planner);
}

static void plan_creation(struct migration_plan *plan)
{
    const struct migration_request *request = &plan->request;

    plan->is_key_deferred = can_defer_key(request);
    add_step(plan, (struct ddl_step){.kind = DDL_CREATE_TABLE});
    if (request->dialect->has_replica_identity && !request->schema->key_count)
        add_replica_identity_step(plan, TARGET_IDENTITY_FULL, false);
}

static const struct table_schema *choose_baseline(const struct migration_request *request)
{
    const struct table_schema *previous = request->previous_schema;

    return previous && !request->policy->appends_changes && !previous->is_inferred &&
                   !request->schema->is_inferred
               ? previous
               : NULL;
}

static void init_plan(struct migration_plan *plan, const struct migration_request *request)
{
    *plan = (struct migration_plan){
        .request = *request,
        .columns = mem_alloc_zeroed(request->schema->column_count, sizeof *plan->columns),
    };
}

void migration_plan_table(struct migration_plan *plan, const struct migration_request *request)
{
    init_plan(plan, request);
    if (!request->definition) {
        plan_creation(plan);
        return;
    }
    plan->baseline = choose_baseline(request);

    struct migration_planner planner = {.plan = plan,
                                        .request = request,
                                        .dialect = request->dialect,
                                        .policy = request->policy,
                                        .definition = request->definition,
                                        .schema = request->schema,
                                        .baseline = plan->baseline};

    schema_diff_init(&planner.diff, plan->baseline, request->schema);
    match_columns(&planner);
    if (request->dialect->can_alter_columns)
        plan_alteration(&planner);
    else
        plan_alteration_or_rebuild(&planner);
    schema_diff_release(&planner.diff);
}

void migration_plan_rename(struct migration_plan *plan, const struct migration_request *request,
                           struct table_name previous_name)
{
    init_plan(plan, request);
    add_step(plan, (struct ddl_step){.kind = DDL_RENAME_TABLE, .previous_name = previous_name});
}

void migration_plan_key(struct migration_plan *plan, const struct migration_request *request,
                        bool resets_replica_identity)
{
    init_plan(plan, request);
    plan->resets_replica_identity = resets_replica_identity;
    add_key_steps(plan);
}

void migration_plan_add_retype(struct migration_plan *plan, size_t index)
{
    struct migration_planner planner = {.plan = plan,
                                        .dialect = plan->request.dialect,
                                        .schema = plan->request.schema,
                                        .baseline = plan->baseline};

    add_column_step(&planner, DDL_ALTER_COLUMN_TYPE, index);
}

void migration_plan_remove_step(struct migration_plan *plan, size_t index)
{
    struct ddl_step *step = &plan->steps[index];

    free(step->column_name);
    free(step->new_column_name);
    memmove(step, step + 1, (--plan->step_count - index) * sizeof *step);
}

void migration_plan_release(struct migration_plan *plan)
{
    for (size_t i = 0; i < plan->step_count; i++) {
        free(plan->steps[i].column_name);
        free(plan->steps[i].new_column_name);
    }
    free(plan->steps);
    free(plan->columns);
    free(plan->existing_roles);
    *plan = (struct migration_plan){0};
}
