/*
 * Renders the DDL that gives a partitioned target a partition for each new leaf of the source.
 *
 * No partition is removed, because it may have kept rows, and the backlog may have changes for it.
 * So where a new leaf overlaps existing partitions, only the rest of its bounds gets a new one.
 */
#include <stdlib.h>

#include "model/partition_bound.h"
#include "pg/catalog.h"
#include "state/former_partitions.h"
#include "target/postgres/partitions.h"

/* Describes the relation $2.$3, if there is one, and whether it is the copy of the source's $4. */
static const char DESCRIBE_EXISTING_RELATION[] =
    "SELECT c.oid, NOT c.relispartition AND EXISTS (SELECT FROM pgcdc.claims k"
    "  JOIN pgcdc.holdings h USING (feed) WHERE feed = $1 AND schema_name = $2 AND table_name = $3"
    "  AND state ->> 'oid' = $4 AND state #>> '{extra,into,schema}' = $2"
    "  AND state #>> '{extra,into,table}' = $3)"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE n.nspname = $2::text::name AND c.relname = $3::text::name";

/* The root or a partition on the target, which exists or is planned. */
struct target_node {
    const char *nspname;
    const char *relname;
    bool is_partitioned;
    struct span path;
    const struct bound_level *level; /* of an existing partition: its own bounds */
    struct target_node *first_child; /* of those that exist */
    struct target_node *next_sibling;
};

struct partition_renderer {
    struct db *db;
    const char *feed_id;
    const struct migration_request *request;
    struct ddl_script *script;
    struct partition_bound_list partitions;
    struct target_node root;
    struct map nodes_by_path;
    struct map nodes_by_oid;
    struct map source_names_by_path;
    struct arena arena;
    struct error *err;
};

/* One level of the bounds of a new leaf, for which the target has no partition. */
struct missing_partition {
    const struct table_storage *leaf;
    const char *relname; /* on the source */
    const struct target_node *parent;
    const struct bound_level *level;
    const struct bound_level *sublevel; /* the next level, if the partition is to be partitioned */
    bool is_leaf;                       /* it stands for exactly `leaf` */
};

static struct leaf_bound parse_bound(struct partition_renderer *renderer, const char *text)
{
    return leaf_bound_parse(text, renderer->request->schema, &renderer->arena);
}

static struct target_node *add_node(struct partition_renderer *renderer, struct target_node node)
{
    struct target_node *copy = arena_alloc(&renderer->arena, sizeof *copy);

    *copy = node;
    return *map_put(&renderer->nodes_by_path, node.path) = copy;
}

static void index_target_partitions(struct partition_renderer *renderer)
{
    size_t count = renderer->partitions.count;
    struct leaf_bound *bounds = mem_alloc_zeroed(count + 1, sizeof *bounds);

    for (size_t i = 0; i < count; i++) {
        const struct partition_bound *partition = &renderer->partitions.items[i];

        bounds[i] = parse_bound(renderer, partition->bound);
        if (!bounds[i].level_count)
            continue;

        const struct bound_level *level = &bounds[i].levels[bounds[i].level_count - 1];

        *map_put(&renderer->nodes_by_oid, MAP_KEY(partition->oid)) = add_node(
            renderer, (struct target_node){partition->nspname, partition->relname,
                                           partition->is_partitioned, level->path, .level = level});
    }
    for (size_t i = 0; i < count; i++) {
        size_t depth = bounds[i].level_count;
        struct target_node *node =
            map_get(&renderer->nodes_by_oid, MAP_KEY(renderer->partitions.items[i].oid));
        struct target_node *parent =
            depth > 1 ? map_get(&renderer->nodes_by_path, bounds[i].levels[depth - 2].path)
                      : &renderer->root;

        if (node && parent) {
            node->next_sibling = parent->first_child;
            parent->first_child = node;
        }
    }
    free(bounds);
}

/* Returns `relname`, shortened as needed, with `number` appended. */
static const char *add_name_suffix(struct partition_renderer *renderer, const char *relname,
                                   uint32_t number)
{
    enum { MAX_PREFIX_LENGTH = 63 - sizeof "_4294967295" };
    size_t length = strnlen(relname, MAX_PREFIX_LENGTH);

    while (length && (relname[length] & 0xC0) == 0x80)
        length--;

    char *name = mem_format("%.*s_%" PRIu32, (int)length, relname, number);
    const char *copy = arena_copy(&renderer->arena, (struct span){name, strlen(name) + 1}).data;

    free(name);
    return copy;
}

/* Renames `node`, a partition whose name the source has given to another. */
static void render_rename(struct partition_renderer *renderer, struct target_node *node,
                          uint32_t oid)
{
    const char *source_name = map_get(&renderer->source_names_by_path, node->path);
    const char *new_names[] = {source_name, add_name_suffix(renderer, node->relname, oid)};

    for (size_t i = !source_name; i < COUNT_OF(new_names); i++) {
        struct buf sql = {0};

        buf_add_text(&sql, "ALTER TABLE ");
        buf_add_qualified(&sql, node->nspname, node->relname);
        buf_add_text(&sql, " RENAME TO ");
        buf_add_identifier(&sql, new_names[i]);
        (i && source_name ? ddl_script_add_alternative : ddl_script_add)(renderer->script,
                                                                         buf_detach(&sql));
    }
    ddl_script_make_optional(renderer->script);
}

static void add_values(struct buf *sql, const char *prefix, const struct partition_value *values,
                       size_t count)
{
    static const char *const KEYWORDS[] = {[PARTITION_MINVALUE] = "MINVALUE",
                                           [PARTITION_MAXVALUE] = "MAXVALUE",
                                           [PARTITION_NULL] = "NULL"};

    for (size_t i = 0; i < count; i++) {
        buf_add_text(sql, i ? ", " : prefix);
        if (values[i].kind == PARTITION_DATUM)
            db_add_literal(sql, values[i].text);
        else
            buf_add_text(sql, KEYWORDS[values[i].kind]);
    }
    buf_add_char(sql, ')');
}

static void add_bound_spec(struct buf *sql, const struct bound_level *level)
{
    switch (level->strategy) {
    case PARTITION_RANGE:
        add_values(sql, " FOR VALUES FROM (", level->values, level->key_count);
        add_values(sql, " TO (", level->values + level->key_count, level->key_count);
        break;
    case PARTITION_LIST:
        add_values(sql, " FOR VALUES IN (", level->values, level->value_count);
        break;
    case PARTITION_HASH:
        buf_printf(sql, " FOR VALUES WITH (modulus %" PRId64 ", remainder %" PRId64 ")",
                   level->modulus, level->remainder);
        break;
    case PARTITION_DEFAULT:
        buf_add_text(sql, " DEFAULT");
        break;
    }
}

static void add_partition_key(struct buf *sql, const struct bound_level *level)
{
    static const char *const STRATEGIES[] = {
        [PARTITION_RANGE] = "RANGE", [PARTITION_LIST] = "LIST", [PARTITION_HASH] = "HASH"};

    buf_printf(sql, " PARTITION BY %s (", STRATEGIES[level->strategy]);
    for (size_t i = 0; i < level->key_count; i++) {
        buf_add_text(sql, i ? ", " : "");
        buf_add_identifier(sql, level->key_names[i]);
    }
    buf_add_char(sql, ')');
}

/* Returns the statement that creates `missing` as `relname`, or attaches the table of that name. */
static char *format_statement(const struct partition_renderer *renderer,
                              const struct missing_partition *missing, const char *relname,
                              bool is_attached)
{
    const struct migration_request *request = renderer->request;
    struct buf name = {0};
    struct buf parent = {0};
    struct buf sql = {0};

    buf_add_qualified(&name, request->name.nspname, relname);
    buf_add_qualified(&parent, missing->parent->nspname, missing->parent->relname);
    /* The source has attached a table that the feed copied separately. Its rows come again. */
    if (is_attached && !request->policy->appends_changes)
        buf_printf(&sql, "DELETE FROM %s; ", buf_get_text(&name));
    if (is_attached)
        buf_printf(&sql, "ALTER TABLE %s ATTACH PARTITION %s", buf_get_text(&parent),
                   buf_get_text(&name));
    else
        buf_printf(&sql, "CREATE TABLE %s PARTITION OF %s", buf_get_text(&name),
                   buf_get_text(&parent));
    add_bound_spec(&sql, missing->level);
    if (missing->sublevel)
        add_partition_key(&sql, missing->sublevel);
    if (!is_attached && !request->schema->key_count)
        buf_printf(&sql, "; ALTER TABLE %s REPLICA IDENTITY FULL", buf_get_text(&name));
    buf_release(&name);
    buf_release(&parent);
    return buf_detach(&sql);
}

/* Adds the statements for `missing`. Returns its name on the target, or NULL on failure. */
static const char *render_partition(struct partition_renderer *renderer,
                                    const struct missing_partition *missing)
{
    const char *relname = missing->relname;
    const char *other_name = add_name_suffix(renderer, relname, missing->leaf->oid);
    struct db_result *existing_relation =
        db_query_prepared(renderer->db, DESCRIBE_EXISTING_RELATION,
                          DB_ARGS(renderer->feed_id, renderer->request->name.nspname, relname,
                                  db_format_oid(missing->leaf->oid).text),
                          renderer->err);

    if (!existing_relation)
        return NULL;

    uint32_t oid = db_get_row_count(existing_relation) ? db_get_oid(existing_relation, 0, 0) : 0;
    bool is_attached = oid && missing->is_leaf && db_get_bool(existing_relation, 0, 1);
    struct target_node *old_node = map_get(&renderer->nodes_by_oid, MAP_KEY(oid));

    db_result_free(existing_relation);
    if (old_node && !old_node->is_partitioned && missing->is_leaf)
        render_rename(renderer, old_node, oid);
    else if (oid && !is_attached)
        relname = other_name;
    ddl_script_add(renderer->script, format_statement(renderer, missing, relname, is_attached));
    if (oid && relname != other_name)
        ddl_script_add_alternative(renderer->script,
                                   format_statement(renderer, missing, other_name, false));
    /* A default partition may already accept these rows. If none does, the first such row fails. */
    ddl_script_make_optional(renderer->script);
    return relname;
}

static bool is_overlapping_range(const struct bound_level *a, const struct bound_level *b)
{
    size_t count = a->key_count;

    return a->strategy == PARTITION_RANGE && b->strategy == PARTITION_RANGE && a->is_evaluable &&
           b->is_evaluable && partition_value_compare(a->values, b->values + count, count) < 0 &&
           partition_value_compare(b->values, a->values + count, count) < 0;
}

/* Returns the child of `parent` with the lowest range that overlaps `range`, or NULL. */
static const struct bound_level *find_first_overlap(const struct target_node *parent,
                                                    const struct bound_level *range)
{
    const struct bound_level *first = NULL;

    for (const struct target_node *child = parent->first_child; child; child = child->next_sibling)
        if (is_overlapping_range(child->level, range) &&
            (!first ||
             partition_value_compare(child->level->values, first->values, range->key_count) < 0))
            first = child->level;
    return first;
}

/* Adds a partition for each part of the range of `missing` that no child of its parent has. */
static bool render_range_gaps(struct partition_renderer *renderer, struct missing_partition missing)
{
    struct bound_level gap = *missing.level;
    const struct partition_value *upper = gap.values + gap.key_count;
    const struct partition_value *lower = gap.values;
    size_t count = gap.key_count;
    const char *relname = missing.relname;
    uint32_t gap_count = 0;

    gap.values = arena_alloc(&renderer->arena, 2 * count * sizeof *lower);
    missing.level = &gap;
    while (partition_value_compare(lower, upper, count) < 0) {
        memcpy(gap.values, lower, count * sizeof *lower);
        memcpy(gap.values + count, upper, count * sizeof *lower);

        const struct bound_level *next = find_first_overlap(missing.parent, &gap);

        if (next)
            memcpy(gap.values + count, next->values, count * sizeof *lower);
        if (partition_value_compare(gap.values, gap.values + count, count) < 0) {
            missing.relname = gap_count++ ? add_name_suffix(renderer, relname, gap_count) : relname;
            if (!render_partition(renderer, &missing))
                return false;
        }
        lower = next ? next->values + count : upper;
    }
    return true;
}

/* Returns the list `level` without the values that a child of `parent` has. */
static struct bound_level subtract_list_values(struct partition_renderer *renderer,
                                               const struct target_node *parent,
                                               const struct bound_level *level)
{
    struct bound_level rest = *level;

    rest.values = arena_alloc(&renderer->arena, level->value_count * sizeof *rest.values);
    rest.value_count = 0;
    for (size_t i = 0; i < level->value_count; i++) {
        const struct target_node *child = parent->first_child;

        while (child && !bound_level_has_value(child->level, &level->values[i]))
            child = child->next_sibling;
        if (!child)
            rest.values[rest.value_count++] = level->values[i];
    }
    return rest;
}

/* Returns true if a table that is partitioned by the key of `level` routes rows as the source's. */
static bool can_reproduce_key(const struct table_schema *schema, const struct bound_level *level)
{
    if (!level->is_evaluable || level->strategy == PARTITION_DEFAULT)
        return false;
    /* The target's collation may differ, and a primary key must include the partition key. */
    for (size_t i = 0; i < level->key_count; i++) {
        const struct column *column = &schema->columns[level->key_indexes[i]];

        if ((level->strategy == PARTITION_RANGE &&
             partition_type_from_column(column) == PARTITION_TYPE_TEXT) ||
            (schema->key_count && !column->in_key))
            return false;
    }
    return true;
}

/* Adds the partition for the level of `missing`, or for the part of it that the target lacks. */
static bool render_level(struct partition_renderer *renderer, struct missing_partition missing)
{
    const struct bound_level *level = missing.level;
    struct bound_level rest = level->strategy == PARTITION_LIST
                                  ? subtract_list_values(renderer, missing.parent, level)
                                  : *level;
    bool has_range_overlap = find_first_overlap(missing.parent, level) != NULL;

    if (has_range_overlap || rest.value_count < level->value_count) {
        add_node(renderer, (struct target_node){.path = level->path});
        missing.sublevel = NULL;
        missing.is_leaf = false;
        if (has_range_overlap)
            return render_range_gaps(renderer, missing);
        missing.level = &rest;
        return !rest.value_count || render_partition(renderer, &missing);
    }

    const char *relname = render_partition(renderer, &missing);

    add_node(renderer, (struct target_node){renderer->request->name.nspname, relname,
                                            missing.sublevel != NULL, .path = level->path});
    return relname != NULL;
}

/* Adds the partitions from the root down to `leaf` that the target lacks. */
static bool render_leaf(struct partition_renderer *renderer, const struct table_storage *leaf,
                        const struct leaf_bound *bound)
{
    const struct target_node *parent = &renderer->root;

    for (size_t depth = 0; depth < bound->level_count && parent->is_partitioned; depth++) {
        const struct bound_level *level = &bound->levels[depth];
        bool is_leaf = depth + 1 == bound->level_count;
        const char *parent_name = depth < leaf->parents.count ? leaf->parents.items[depth] : NULL;
        struct missing_partition missing = {
            .leaf = leaf,
            .relname = is_leaf || !parent_name ? leaf->relname : parent_name,
            .parent = parent,
            .level = level,
            .sublevel =
                !is_leaf && parent_name && can_reproduce_key(renderer->request->schema, level + 1)
                    ? level + 1
                    : NULL,
            .is_leaf = is_leaf,
        };

        if (parent->first_child &&
            !span_equal(parent->first_child->level->key_path, level->key_path))
            return true;
        if (!map_get(&renderer->nodes_by_path, level->path) && !render_level(renderer, missing))
            return false;
        parent = map_get(&renderer->nodes_by_path, level->path);
    }
    return true;
}

bool partitions_render_new_leaves(struct db *db, const char *feed_id,
                                  const struct migration_request *request,
                                  const struct target_relation *relation, struct ddl_script *script,
                                  struct error *err)
{
    struct partition_renderer renderer = {
        .db = db,
        .feed_id = feed_id,
        .request = request,
        .script = script,
        .root = {request->name.nspname, request->name.relname, .is_partitioned = true},
        .err = err};
    const struct table_catalog *catalog = request->schema->catalog;
    const struct table_catalog *previous = request->previous_schema && !request->is_replaced
                                               ? request->previous_schema->catalog
                                               : NULL;
    struct leaf_bound *bounds = mem_alloc_zeroed(catalog->storage_count + 1, sizeof *bounds);
    bool ok = catalog_read_partition_bounds(db, relation->oid, &renderer.partitions, err);

    index_target_partitions(&renderer);
    for (size_t i = 0; i < catalog->storage_count; i++) {
        bounds[i] = parse_bound(&renderer, catalog->storage[i].bound);
        if (bounds[i].level_count)
            *map_put(&renderer.source_names_by_path,
                     bounds[i].levels[bounds[i].level_count - 1].path) =
                (void *)catalog->storage[i].relname;
    }
    /* A default partition comes last, so that the key of its parent is known from a sibling. */
    for (size_t i = 0; ok && i < 2 * catalog->storage_count; i++) {
        size_t index = i % catalog->storage_count;
        const struct table_storage *leaf = &catalog->storage[index];

        if (leaf->relname && leaf_bound_has_default(&bounds[index]) == (i != index) &&
            !partitions_is_same_leaf(table_catalog_find_storage(previous, leaf->oid), leaf))
            ok = render_leaf(&renderer, leaf, &bounds[index]);
    }
    free(bounds);
    map_release(&renderer.nodes_by_path);
    map_release(&renderer.nodes_by_oid);
    map_release(&renderer.source_names_by_path);
    arena_release(&renderer.arena);
    partition_bound_list_release(&renderer.partitions);
    return ok;
}
