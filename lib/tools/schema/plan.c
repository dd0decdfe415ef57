/*
 * Decides the action for each object. The steps are ordered in three groups: drops and renames that
 * free a name, then the source's objects by dependency, then drops of what the replaced definitions
 * used.
 */
#include "tools/schema/plan.h"

#include <stdlib.h>

#include "base/identifier.h"

static void append_step(struct schema_plan *plan, struct schema_step *step)
{
    plan->steps =
        mem_grow(plan->steps, &plan->capacity, plan->count + 1, sizeof(struct schema_step *));
    plan->steps[plan->count++] = step;
}

/* Sets the step of `object`, in place of an earlier one. It takes over `sql`. */
static struct schema_step *set_step(struct schema_object *object, enum schema_action action,
                                    char *sql)
{
    if (!object->step)
        object->step = mem_alloc_zeroed(1, sizeof *object->step);
    free(object->step->sql);
    *object->step = (struct schema_step){.action = action, .object = object, .sql = sql};
    return object->step;
}

static struct schema_step *set_rendered_step(struct schema_object *object,
                                             enum schema_action action, const char *template)
{
    return set_step(object, action, schema_object_render(object, template, false));
}

static bool has_action(const struct schema_object *object, enum schema_action action)
{
    return object && object->step && object->step->action == action;
}

static bool plan_dumped_object(struct schema_comparison *comparison, struct schema_object *object,
                               struct error *err)
{
    struct buf dumped = {0};
    struct buf mapped = {0};
    bool ok = schema_dump_open(&comparison->dump, comparison->source_db, err) &&
              schema_dump_add_create_sql(&comparison->dump, object, &dumped, err);

    sql_mapping_rewrite(&comparison->source.mapping, buf_get_text(&dumped), false, &mapped);
    set_step(object, ACTION_CREATE, buf_detach(&mapped));
    buf_release(&dumped);
    return ok;
}

/* Returns the first label of the target's enum, which a new first label must precede; or NULL. */
static const struct schema_object *find_first_label(const struct schema_catalog *target,
                                                    const struct schema_object *label)
{
    struct schema_object_list labels =
        schema_catalog_list_related(target, label->parent->counterpart, DEPENDENTS);
    const struct schema_object *first = NULL;

    for (size_t i = 0; i < labels.count; i++)
        if (labels.items[i]->kind_id == KIND_ENUM_LABEL && !*labels.items[i]->detail)
            first = labels.items[i];
    free(labels.items);
    return first;
}

/*
 * PostgreSQL 18 sends the values of a generated column, so pgcdc-apply adds it as a plain column.
 * Generating it instead loses no value. Returns false if the target has no such column.
 */
static bool plan_column_conversion(const struct schema_comparison *comparison,
                                   struct schema_object *generated)
{
    const struct schema_object *plain = schema_catalog_find(
        &comparison->target, KIND_COLUMN, generated->parent_name, generated->name);

    if (!plain || plain->is_in_use || db_get_server_version(comparison->source_db) < 180000)
        return false;
    set_rendered_step(generated, ACTION_CREATE, "ALTER TABLE %P DROP COLUMN %N, ADD COLUMN %N %D");
    return true;
}

static bool plan_missing_object(struct schema_comparison *comparison, struct schema_object *object,
                                struct error *err)
{
    if (!object->kind->create_sql)
        return plan_dumped_object(comparison, object, err);
    if ((object->is_implied && !object->parent->counterpart) ||
        (object->kind_id == KIND_GENERATED_COLUMN && plan_column_conversion(comparison, object)))
        return true;

    const struct schema_object *next_label = object->kind_id == KIND_ENUM_LABEL && !*object->detail
                                                 ? find_first_label(&comparison->target, object)
                                                 : NULL;
    char *sql = schema_object_render(object, object->kind->create_sql, false);

    set_step(object, ACTION_CREATE,
             mem_format("%s%s%s", sql, next_label ? " BEFORE " : "",
                        next_label ? next_label->name : ""));
    free(sql);
    return true;
}

/* Returns the first of `object` and its dependents that must not be dropped, or NULL. */
static const struct schema_object *find_unrecorded(const struct schema_catalog *target,
                                                   const struct schema_object *object)
{
    if (object->kind->is_annotation || has_action(object, ACTION_DROP))
        return NULL;
    if (!object->is_recorded || !object->kind->drop_sql || object->is_in_use ||
        (object->counterpart && object->counterpart->is_excluded))
        return object;

    struct schema_object_list dependents = schema_catalog_list_related(target, object, DEPENDENTS);
    const struct schema_object *found = NULL;

    for (size_t i = 0; !found && i < dependents.count; i++)
        if (dependents.items[i]->sort_index > object->sort_index)
            found = find_unrecorded(target, dependents.items[i]);
    free(dependents.items);
    return found;
}

/* Plans to drop the target's `object` and its dependents, and to create those of the source. */
static void plan_rebuild(const struct schema_catalog *target, struct schema_object *object,
                         bool is_atomic)
{
    struct schema_object *source_object = object->counterpart;
    struct schema_object_list dependents = schema_catalog_list_related(target, object, DEPENDENTS);

    if (source_object && !source_object->is_excluded)
        set_rendered_step(source_object, ACTION_CREATE, object->kind->create_sql)->is_atomic =
            is_atomic;
    else if (object->kind->is_annotation && !object->is_owner_privilege &&
             object->parent->counterpart && object->kind_id != KIND_REFRESH)
        set_rendered_step(object, ACTION_CREATE, object->kind->create_sql)->is_atomic = is_atomic;
    if (!object->kind->is_annotation)
        set_rendered_step(object, ACTION_DROP, object->kind->drop_sql)->is_atomic = is_atomic;
    for (size_t i = 0; i < dependents.count; i++)
        if (dependents.items[i]->sort_index > object->sort_index &&
            !has_action(dependents.items[i], ACTION_DROP))
            plan_rebuild(target, dependents.items[i], is_atomic);
    free(dependents.items);
}

static void plan_conflict(struct schema_object *object, const struct schema_object *obstacle)
{
    char *description = schema_object_describe(object);
    char *obstacle_description = schema_object_describe(obstacle);

    set_step(object, ACTION_CONFLICT,
             obstacle != object->counterpart
                 ? mem_format("%s differs from the source's, and %s depends on it", description,
                              obstacle_description)
                 : mem_format("%s differs from the source's, and %s", description,
                              obstacle->is_recorded ? "cannot be replaced"
                                                    : "pgcdc-schema did not create it"));
    free(obstacle_description);
    free(description);
}

static void plan_changed_object(struct schema_comparison *comparison, struct schema_object *object)
{
    const struct object_kind *kind = object->kind;
    struct schema_object *existing = object->counterpart;

    if (kind->replace_sql && (!kind->has_signature || strncmp(existing->detail, object->detail,
                                                              strlen(existing->detail)) == 0)) {
        set_rendered_step(object, ACTION_REPLACE, kind->replace_sql);
        return;
    }
    if (kind->is_annotation) {
        set_rendered_step(object, ACTION_CREATE, kind->create_sql);
        return;
    }

    const struct schema_object *obstacle = find_unrecorded(&comparison->target, existing);

    if (obstacle)
        plan_conflict(object, obstacle);
    else
        plan_rebuild(&comparison->target, existing, kind->has_signature);
}

/* Returns the qualified name of an identity column's sequence, which the caller frees. */
static char *get_identity_sequence_name(const struct schema_object *identity)
{
    const char *name = strstr(identity->detail, "SEQUENCE NAME ") + strlen("SEQUENCE NAME ");

    return mem_copy_span(name, (size_t)(identifier_find_delimiter(name, " ") - name));
}

/* Other programs match sequences by name, so that of an identity column must be the source's. */
static void plan_identity_sequence_name(struct schema_object *identity)
{
    char *name = get_identity_sequence_name(identity);
    char *existing_name = get_identity_sequence_name(identity->counterpart);

    if (strcmp(name, existing_name) != 0)
        set_step(identity, ACTION_RENAME,
                 mem_format("ALTER SEQUENCE %s RENAME TO %s", existing_name,
                            identifier_find_delimiter(name, ".") + 1));
    free(existing_name);
    free(name);
}

/* Returns the statement that renames the target's `object`. The caller frees it. */
static char *format_rename(const struct schema_object *object, const char *new_name)
{
    char *prefix = schema_object_render(object, object->kind->rename_sql, false);
    char *sql = mem_format("%s%s", prefix, new_name);

    free(prefix);
    return sql;
}

/* Plans what remains to do for an object whose counterpart has the same definition. */
static void plan_equal_object(struct schema_comparison *comparison, struct schema_object *object)
{
    struct schema_object *existing = object->counterpart;

    if (object->kind_id == KIND_IDENTITY) {
        plan_identity_sequence_name(object);
    } else if (existing->is_invalid && object->kind->builds_index) {
        /* A failed build left it, so it serves no query, whoever started that build. */
        plan_rebuild(&comparison->target, existing, false);
    } else if (existing->is_invalid && !object->is_invalid && object->kind->validate_sql &&
               strcmp(existing->name, object->name) == 0) {
        set_rendered_step(object, ACTION_VALIDATE, object->kind->validate_sql);
    } else if (object->kind->rename_sql && strcmp(existing->name, object->name) != 0) {
        set_step(object, ACTION_RENAME, format_rename(existing, object->name));
    }
}

/* Returns true for a property of a column that the target lacks and that --exclude leaves out. */
static bool is_of_excluded_column(const struct schema_comparison *comparison,
                                  const struct schema_object *object)
{
    const struct schema_object *column =
        object->kind->is_column_property ? schema_catalog_find(&comparison->source, KIND_COLUMN,
                                                               object->parent_name, object->name)
                                         : NULL;

    return column && column->is_excluded && !column->counterpart && column->parent->counterpart;
}

static bool plan_source_object(struct schema_comparison *comparison, struct schema_object *object,
                               struct error *err)
{
    bool is_equal = false;

    if (object->is_excluded || object->step || is_of_excluded_column(comparison, object))
        return true;
    if (!object->counterpart)
        return plan_missing_object(comparison, object, err);
    if (!schema_comparison_compare_definitions(comparison, object, &is_equal, err))
        return false;
    if (is_equal)
        plan_equal_object(comparison, object);
    else
        plan_changed_object(comparison, object);
    return true;
}

/* Returns true if a dependent of the target's `object` will still exist, unchanged. */
static bool has_lasting_dependent(const struct schema_catalog *target,
                                  const struct schema_object *object)
{
    struct schema_object_list dependents = schema_catalog_list_related(target, object, DEPENDENTS);
    bool found = false;

    for (size_t i = 0; i < dependents.count; i++) {
        const struct schema_object *dependent = dependents.items[i];

        found |= !dependent->kind->is_annotation && !has_action(dependent, ACTION_DROP) &&
                 !has_action(dependent->counterpart, ACTION_REPLACE);
    }
    free(dependents.items);
    return found;
}

/* Plans to drop the target's `object` if pgcdc-schema created it and the source has dropped it. */
static void plan_target_object(const struct schema_comparison *comparison,
                               struct schema_object *object)
{
    const struct schema_object *parent = object->parent;
    bool is_leftover = object->kind_id == KIND_CHECK && strstr(object->name, NOT_NULL_CHECK_NAME) &&
                       strlen(object->name) <= strlen("\"" NOT_NULL_CHECK_NAME "\"");

    if (object->counterpart || object->step || !object->kind->drop_sql ||
        !(object->is_recorded || is_leftover) || object->is_in_use ||
        schema_comparison_excludes_kind(comparison, object))
        return;
    /* A table that the source no longer has may have been renamed, which the pipeline follows. */
    if (parent &&
        (parent->counterpart ? parent->counterpart->is_excluded : !parent->kind->has_signature))
        return;
    /* A partition's index, and an annotation of a dropped object, go with their parents. */
    if ((object->is_implied && object->kind->builds_index) ||
        (object->kind->is_annotation && parent && !parent->counterpart))
        return;
    if (!has_lasting_dependent(&comparison->target, object))
        set_rendered_step(object, ACTION_DROP, object->kind->drop_sql);
}

/* Returns true if the name of `object` is that of an index, and so is unique in its schema. */
static bool has_index_name(const struct schema_object *object)
{
    return object->kind->builds_index || object->kind_id == KIND_EXCLUSION;
}

static void **find_index_name_slot(struct map *indexes, const struct schema_object *index)
{
    char *qualified_name = schema_object_render(index, "%S.%N", false);
    void **slot = map_put(indexes, span_from_text(qualified_name));

    free(qualified_name);
    return slot;
}

/* Plans to give the target's `index` an unused name, from which its counterpart's step renames it.
 */
static void plan_placeholder_name(struct schema_object *index)
{
    char *name = mem_format("pgcdc_index_%u", index->address.oid);

    set_step(index, ACTION_RENAME, format_rename(index, name));
    if (has_action(index->counterpart, ACTION_RENAME)) {
        struct schema_object renamed = *index;

        renamed.name = name;

        char *qualified_name = schema_object_render(&renamed, "%S.%N", false);

        renamed.detail = qualified_name;
        set_step(index->counterpart, ACTION_RENAME,
                 format_rename(&renamed, index->counterpart->name));
        free(qualified_name);
    }
    free(name);
}

/*
 * Plans to rename the target's indexes whose names the source uses on another table. That follows a
 * swap by rename, after which each table name keeps its table and indexes on the target.
 */
static void plan_index_name_collisions(struct schema_comparison *comparison)
{
    struct map pending_indexes = {0};

    for (size_t i = 0; i < comparison->source.objects.count; i++) {
        struct schema_object *index = comparison->source.objects.items[i];

        if (has_index_name(index) && index->parent->counterpart &&
            (has_action(index, ACTION_CREATE) || has_action(index, ACTION_RENAME)))
            *find_index_name_slot(&pending_indexes, index) = index;
    }
    for (size_t i = 0; pending_indexes.count && i < comparison->target.objects.count; i++) {
        struct schema_object *index = comparison->target.objects.items[i];

        if (!has_index_name(index) || index->step || !(index->is_recorded || index->is_primary_key))
            continue;

        const struct schema_object *pending = *find_index_name_slot(&pending_indexes, index);

        if (pending && pending->parent->counterpart != index->parent)
            plan_placeholder_name(index);
    }
    map_release(&pending_indexes);
}

/* Returns true if the object may be in use until the definitions that use it are replaced. */
static bool is_dropped_late(const struct schema_object *object)
{
    return !object->counterpart && !object->parent && !object->step->is_atomic;
}

static void append_drops(struct schema_plan *plan, const struct schema_catalog *target,
                         bool is_late)
{
    for (size_t i = target->objects.count; i > 0; i--) {
        const struct schema_object *object = target->objects.items[i - 1];

        if (has_action(object, ACTION_DROP) && is_dropped_late(object) == is_late)
            append_step(plan, object->step);
    }
}

static void append_steps_with_action(struct schema_plan *plan, const struct schema_catalog *target,
                                     enum schema_action action)
{
    for (size_t i = 0; i < target->objects.count; i++)
        if (has_action(target->objects.items[i], action))
            append_step(plan, target->objects.items[i]->step);
}

static void append_other_steps(struct schema_plan *plan, const struct schema_catalog *catalog)
{
    for (size_t i = 0; i < catalog->objects.count; i++) {
        const struct schema_object *object = catalog->objects.items[i];

        if (object->step && object->step->action != ACTION_DROP)
            append_step(plan, object->step);
    }
}

bool schema_plan_build(struct schema_plan *plan, struct schema_comparison *comparison,
                       struct error *err)
{
    struct schema_catalog *target = &comparison->target;
    bool ok = true;

    for (size_t i = 0; ok && i < comparison->source.objects.count; i++)
        ok = plan_source_object(comparison, comparison->source.objects.items[i], err);
    for (size_t i = target->objects.count; i > 0; i--)
        plan_target_object(comparison, target->objects.items[i - 1]);
    plan_index_name_collisions(comparison);
    append_drops(plan, target, false);
    append_steps_with_action(plan, target, ACTION_RENAME);
    append_other_steps(plan, &comparison->source);
    append_steps_with_action(plan, target, ACTION_CREATE);
    append_drops(plan, target, true);
    return ok;
}

void schema_plan_add_script(const struct schema_plan *plan, struct buf *script)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct schema_step *step = plan->steps[i];

        if (step->action != ACTION_CONFLICT) {
            buf_printf(script, "%s;\n", step->sql);
            continue;
        }
        /* A line break in a name would end the comment. */
        buf_add_text(script, "-- ");
        for (const char *next = step->sql; *next; next++)
            buf_add_char(script, *next == '\n' || *next == '\r' ? ' ' : *next);
        buf_add_char(script, '\n');
    }
}

void schema_plan_release(struct schema_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->steps[i]->sql);
        free(plan->steps[i]);
    }
    free(plan->steps);
    *plan = (struct schema_plan){0};
}
