/* Builds row predicates from the bounds of a table's current and former leaves. */
#include "state/partition_scope.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "state/former_partitions.h"
#include "state/stale_partitions.h"
#include "types/text.h"

struct scope_builder {
    const struct table_state *table;
    struct row_predicate *predicate; /* its arena holds everything that is parsed */
    struct leaf_bound *bounds;       /* NULL until it is needed; current leaves, then former ones */
    size_t current_count;
    size_t count;
    bool is_evaluable; /* cleared by a level that is not */
};

static struct scope_builder create_builder(const struct table_state *table,
                                           const struct table_schema *schema)
{
    return (struct scope_builder){table, row_predicate_new(schema), .is_evaluable = true};
}

/* Returns the predicate, or frees it and returns NULL if a level was not evaluable. */
static struct row_predicate *finish_predicate(struct scope_builder *builder)
{
    if (builder->is_evaluable)
        return builder->predicate;
    row_predicate_free(builder->predicate);
    return NULL;
}

static struct leaf_bound parse_bound(struct scope_builder *builder, const char *text)
{
    return leaf_bound_parse(text, builder->predicate->schema, &builder->predicate->arena);
}

static void parse_all_bounds(struct scope_builder *builder)
{
    const struct table_catalog *catalog =
        table_catalog_get_or_empty(builder->predicate->schema->catalog);
    const struct leaf_list *former = &builder->table->partitions.former;

    if (builder->bounds)
        return;
    builder->current_count = catalog->storage_count;
    builder->bounds =
        arena_alloc(&builder->predicate->arena,
                    (catalog->storage_count + former->count + 1) * sizeof *builder->bounds);
    for (size_t i = 0; i < catalog->storage_count; i++)
        builder->bounds[builder->count++] = parse_bound(builder, catalog->storage[i].bound);
    for (size_t i = 0; i < former->count; i++)
        builder->bounds[builder->count++] = parse_bound(builder, former->items[i].bound);
}

/* Adds one operand for each strategy among `levels`, an array of pointers to levels of one key. */
static void add_levels(struct scope_builder *builder, struct predicate_node *parent,
                       const struct buf *levels)
{
    const struct bound_level *const *items = (const void *)levels->data;
    size_t count = levels->len / sizeof(void *);
    const struct bound_level **selected = mem_alloc_zeroed(count + 1, sizeof(void *));

    for (enum partition_strategy strategy = 0; strategy < PARTITION_DEFAULT; strategy++) {
        size_t selected_count = 0;

        for (size_t i = 0; i < count; i++)
            if (items[i]->strategy == strategy && items[i]->is_evaluable)
                selected[selected_count++] = items[i];
        if (selected_count)
            row_predicate_add_levels(builder->predicate, parent, selected, selected_count);
    }
    free(selected);
}

/* Adds the condition of the default partition `level`: the row is within none of its siblings. */
static void add_default_level(struct scope_builder *builder, struct predicate_node *parent,
                              const struct bound_level *level, size_t depth)
{
    struct buf siblings = {0};

    parse_all_bounds(builder);
    for (size_t i = 0; i < builder->count; i++) {
        if (depth >= builder->bounds[i].level_count)
            continue;

        const struct bound_level *sibling = &builder->bounds[i].levels[depth];

        if (span_equal(sibling->key_path, level->key_path)) {
            builder->is_evaluable &= sibling->is_evaluable;
            buf_add(&siblings, &sibling, sizeof(void *));
        }
    }
    add_levels(builder, row_predicate_add_node(builder->predicate, parent, PREDICATE_NONE),
               &siblings);
    buf_release(&siblings);
}

/* Adds an operand for the first `level_count` levels of `bound`, and returns it. */
static struct predicate_node *add_region(struct scope_builder *builder,
                                         struct predicate_node *parent,
                                         const struct leaf_bound *bound, size_t level_count)
{
    struct predicate_node *region =
        row_predicate_add_node(builder->predicate, parent, PREDICATE_ALL);

    builder->is_evaluable &= bound->is_evaluable;
    for (size_t depth = 0; bound->is_evaluable && depth < level_count; depth++) {
        const struct bound_level *level = &bound->levels[depth];

        ASSERT(level != NULL);
        if (level->strategy == PARTITION_DEFAULT)
            add_default_level(builder, region, level, depth);
        else
            row_predicate_add_levels(builder->predicate, region, &level, 1);
    }
    return region;
}

/* Leaves with one parent, whose bounds are merged so that the predicate stays small. */
struct sibling_group {
    struct sibling_group *next;
    struct predicate_node *node;
    struct buf levels;
};

/* Collects the operands of `node`, a PREDICATE_ANY or PREDICATE_NONE. */
struct leaf_union {
    struct predicate_node *node;
    struct sibling_group *groups;
    struct map groups_by_key_path;
};

static void add_to_union(struct scope_builder *builder, struct leaf_union *leaves,
                         const struct leaf_bound *bound)
{
    const struct bound_level *last =
        bound->is_evaluable ? &bound->levels[bound->level_count - 1] : NULL;

    if (!last || last->strategy == PARTITION_DEFAULT) {
        add_region(builder, leaves->node, bound, bound->level_count);
        return;
    }

    void **entry = map_put(&leaves->groups_by_key_path, last->key_path);

    if (!*entry) {
        struct predicate_node *parent =
            add_region(builder, leaves->node, bound, bound->level_count - 1);
        struct sibling_group *group = arena_alloc(&builder->predicate->arena, sizeof *group);

        *group = (struct sibling_group){
            .next = leaves->groups,
            .node = row_predicate_add_node(builder->predicate, parent, PREDICATE_ANY)};
        *entry = leaves->groups = group;
    }
    buf_add(&((struct sibling_group *)*entry)->levels, &last, sizeof(void *));
}

static void finish_union(struct scope_builder *builder, struct leaf_union *leaves)
{
    for (struct sibling_group *group = leaves->groups; group; group = group->next) {
        add_levels(builder, group->node, &group->levels);
        buf_release(&group->levels);
    }
    map_release(&leaves->groups_by_key_path);
}

static struct leaf_union create_union(struct scope_builder *builder, struct predicate_node *parent,
                                      enum predicate_kind kind)
{
    return (struct leaf_union){.node = row_predicate_add_node(builder->predicate, parent, kind)};
}

struct row_predicate *partitions_build_copy_scope(const struct table_state *table)
{
    if (!table->partitions.former.count)
        return NULL;

    struct scope_builder builder = create_builder(table, table->schema);
    struct predicate_node *root = builder.predicate->root;
    struct leaf_union kept = create_union(&builder, root, PREDICATE_NONE);
    struct leaf_union replacing = create_union(&builder, root, PREDICATE_ANY);

    root->kind = PREDICATE_ANY;
    parse_all_bounds(&builder);
    for (size_t i = builder.current_count; i < builder.count; i++)
        if (builder.bounds[i].is_evaluable)
            add_to_union(&builder, &kept, &builder.bounds[i]);
    for (size_t i = 0; i < builder.current_count; i++) {
        bool overlaps = false;

        for (size_t k = builder.current_count; !overlaps && k < builder.count; k++)
            overlaps =
                builder.bounds[k].is_evaluable &&
                leaf_bound_get_overlap(&builder.bounds[k], &builder.bounds[i]) == BOUNDS_OVERLAP;
        if (overlaps)
            add_to_union(&builder, &replacing, &builder.bounds[i]);
    }
    finish_union(&builder, &kept);
    finish_union(&builder, &replacing);
    builder.is_evaluable &= kept.node->first_operand != NULL;
    return finish_predicate(&builder);
}

struct row_predicate *partitions_build_leaf_scope(const struct table_state *table,
                                                  const struct leaf_list *leaves)
{
    if (!leaves->count)
        return NULL;

    struct scope_builder builder = create_builder(table, table->schema);
    struct leaf_union leaf_union = create_union(&builder, builder.predicate->root, PREDICATE_ANY);

    /* On the source, a default partition may have rows within the bounds of a former sibling. */
    parse_all_bounds(&builder);
    builder.count = builder.current_count;
    for (size_t i = 0; i < leaves->count; i++) {
        const char *text = leaves->items[i].bound;
        struct arena *arena = &builder.predicate->arena;
        struct leaf_bound bound = parse_bound(
            &builder, text ? arena_copy(arena, (struct span){text, strlen(text) + 1}).data : NULL);

        add_to_union(&builder, &leaf_union, &bound);
    }
    finish_union(&builder, &leaf_union);
    return finish_predicate(&builder);
}

bool partition_scope_is_evaluable(const struct table_state *table,
                                  const struct table_schema *schema,
                                  const struct table_storage *leaf)
{
    struct scope_builder builder = create_builder(table, schema);
    struct leaf_bound bound = parse_bound(&builder, leaf->bound);

    add_region(&builder, builder.predicate->root, &bound, bound.level_count);
    row_predicate_free(builder.predicate);
    return builder.is_evaluable;
}

void partition_scope_release(struct partition_scope *scope)
{
    row_predicate_free(scope->predicate);
    free(scope->bound);
    buf_release(&scope->name);
}

struct value partition_scope_get_name(const struct partition_scope *scope)
{
    return (struct value){scope->name.data, (uint32_t)scope->name.len, VALUE_STRING,
                          memchr(scope->name.data, '\\', scope->name.len) != NULL};
}

static void init_scope(struct partition_scope *scope, const char *name)
{
    *scope = (struct partition_scope){0};
    text_quote(&scope->name, span_from_text(name ? name : ""));
}

static void mark_leaf_stale(struct ledger *ledger, struct table_state *table,
                            const struct table_storage *leaf, const char *predicate)
{
    char *reason =
        mem_format("has partition \"%s\", which %s", leaf->relname ? leaf->relname : "", predicate);

    if (!stale_partitions_mark_leaf(ledger, table, table->schema, leaf, reason))
        ledger_mark_stale(ledger, table, reason);
    free(reason);
}

/* Returns true if `name` is SCHEMA.TABLE of `leaf`. */
static bool has_qualified_name(const struct table_storage *leaf, struct span name)
{
    size_t schema_length = leaf->nspname ? strlen(leaf->nspname) : name.len;

    return leaf->relname && schema_length < name.len && name.data[schema_length] == '.' &&
           span_equals_text((struct span){name.data, schema_length}, leaf->nspname) &&
           span_equals_text(
               (struct span){name.data + schema_length + 1, name.len - schema_length - 1},
               leaf->relname);
}

/* Returns true if `truncate`, whose partition has the text `name`, is of the former `leaf`. */
static bool is_former_leaf_truncated(const struct leaf_record *leaf, struct leaf_truncate truncate,
                                     const char *name)
{
    const char *oid_suffix = strrchr(name, '#');

    if (leaf->lsn && leaf->lsn <= truncate.commit_lsn)
        return false;
    return leaf->oid == truncate.oid || nullable_text_equals(leaf->name, name) ||
           (oid_suffix && strtoul(oid_suffix + 1, NULL, 10) == leaf->oid);
}

/* Returns the bound of the one leaf that `truncate` names, or NULL. Sets *is_former. */
static const char *find_truncated_bound(const struct table_state *table,
                                        struct leaf_truncate truncate, const char *name,
                                        bool *is_former)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(table->schema->catalog);
    const struct leaf_list *former = &table->partitions.former;
    struct span name_span = span_from_text(name);
    const char *bound = NULL;
    size_t match_count = 0;

    for (size_t i = 0; i < catalog->storage_count; i++) {
        if (catalog->storage[i].oid == truncate.oid ||
            has_qualified_name(&catalog->storage[i], name_span)) {
            bound = catalog->storage[i].bound;
            match_count++;
        }
    }
    *is_former = !match_count;
    for (size_t i = 0; *is_former && i < former->count; i++) {
        if (is_former_leaf_truncated(&former->items[i], truncate, name)) {
            bound = former->items[i].bound;
            match_count++;
        }
    }
    /* With dots in names, two leaves can have the same text. */
    return match_count == 1 ? bound : NULL;
}

/* The catalog is newer than the TRUNCATE, when a default partition may have lacked a sibling. */
static void mark_recent_siblings(struct scope_builder *builder, struct ledger *ledger,
                                 struct table_state *table, const struct leaf_bound *truncated,
                                 lsn_t commit_lsn)
{
    for (size_t i = 0; i < table->partitions.recent.count; i++) {
        const struct leaf_record *recent = &table->partitions.recent.items[i];
        const struct table_storage *leaf =
            table_catalog_find_storage(table->schema->catalog, recent->oid);

        if (!leaf || recent->lsn <= commit_lsn)
            continue;

        struct leaf_bound bound = parse_bound(builder, leaf->bound);

        if (leaf_bound_get_overlap(&bound, truncated) == BOUNDS_OVERLAP_BY_DEFAULT)
            mark_leaf_stale(ledger, table, leaf,
                            "may be newer than a TRUNCATE of the default partition");
    }
}

/*
 * Excludes the current leaves that overlap the former leaf `bound` from the predicate, since they
 * have had, or will have, a copy. Returns true if there are any.
 */
static bool exclude_current_leaves(struct scope_builder *builder, const struct leaf_bound *bound)
{
    struct leaf_union current = create_union(builder, builder->predicate->root, PREDICATE_NONE);

    parse_all_bounds(builder);
    for (size_t i = 0; i < builder->current_count; i++)
        if (leaf_bound_get_overlap(bound, &builder->bounds[i]) == BOUNDS_OVERLAP)
            add_to_union(builder, &current, &builder->bounds[i]);
    finish_union(builder, &current);
    return current.node->first_operand != NULL;
}

void partition_scope_from_truncate(struct partition_scope *scope, struct ledger *ledger,
                                   struct table_state *table, struct leaf_truncate truncate)
{
    struct scope_builder builder = create_builder(table, table->schema);
    struct buf scratch = {0};
    struct span text = value_is_set(truncate.partition) ? value_text(truncate.partition, &scratch)
                                                        : span_from_text("");
    char *name = mem_copy_span(text.data, text.len);
    bool is_former;
    const char *bound_text = find_truncated_bound(table, truncate, name, &is_former);
    struct leaf_bound bound = parse_bound(&builder, bound_text);
    bool has_default = leaf_bound_has_default(&bound);

    init_scope(scope, name);
    add_region(&builder, builder.predicate->root, &bound, bound.level_count);

    /* A default partition of the target may have kept rows, and lacks those of former siblings. */
    bool is_exact = is_former ? !exclude_current_leaves(&builder, &bound) && !has_default
                              : !has_default || !table->partitions.former.count;

    if (has_default && !truncate.begins_copy)
        mark_recent_siblings(&builder, ledger, table, &bound, truncate.commit_lsn);
    scope->bound = is_exact ? mem_copy_text(bound_text) : NULL;
    scope->predicate = finish_predicate(&builder);
    buf_release(&scratch);
    free(name);
}

/* Fills `scope` with the rows of `leaf`, a former leaf of `table`. */
static void build_drop_scope(struct partition_scope *scope, struct ledger *ledger,
                             struct table_state *table, const struct leaf_record *leaf)
{
    struct scope_builder builder = create_builder(table, table->schema);
    struct leaf_bound bound = parse_bound(&builder, leaf->bound);

    init_scope(scope, leaf->name);
    add_region(&builder, builder.predicate->root, &bound, bound.level_count);
    if (!exclude_current_leaves(&builder, &bound) && !leaf_bound_has_default(&bound))
        scope->bound = mem_copy_text(leaf->bound);
    /* A default partition may have received rows within these bounds since the drop. */
    for (size_t i = 0; i < builder.current_count; i++)
        if (leaf_bound_get_overlap(&bound, &builder.bounds[i]) == BOUNDS_OVERLAP_BY_DEFAULT)
            mark_leaf_stale(ledger, table, &table->schema->catalog->storage[i],
                            "takes over the bounds of a dropped partition");
    scope->predicate = finish_predicate(&builder);
}

bool partition_scope_from_drop(struct partition_scope *scope, struct ledger *ledger,
                               struct table_state *table)
{
    struct leaf_list *former = &table->partitions.former;

    for (size_t i = former->count; i-- > 0;) {
        lsn_t removal_lsn = partitions_get_removal_lsn(table, &former->items[i]);

        if (removal_lsn > ledger->position)
            continue;
        build_drop_scope(scope, ledger, table, &former->items[i]);
        leaf_list_remove(former, i);
        ledger_mark_dirty(ledger, table);
        if (scope->predicate || removal_lsn > table->snapshot_lsn)
            return true;
        partition_scope_release(scope);
    }
    return false;
}

bool partitions_have_kept_rows(const struct table_state *table)
{
    struct row_predicate *scope = partitions_build_copy_scope(table);
    bool has_kept_rows = scope != NULL;

    row_predicate_free(scope);
    return has_kept_rows;
}
