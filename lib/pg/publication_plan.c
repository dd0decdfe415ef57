/*
 * Decides which tables to add to or drop from a publication.
 *
 * A partitioned table is listed by its root only if the root has a primary key, which every new
 * partition inherits. A replica identity is not inherited, so under any other listed root the
 * application's UPDATE would fail on the next partition. Such a table is listed leaf by leaf.
 */
#include "pg/publication_plan.h"

#include <stdlib.h>

#include "base/log.h"

/* The state for planning one root table and its partitions. */
struct publication_planner {
    struct publication_plan *plan;
    const struct publication_tree_node *root;
    bool is_selected;
    bool allows_no_identity;
    const char *excluded_name;
    bool has_drops;
};

const char *publication_plan_adopt_text(struct publication_plan *plan, char *text)
{
    const char *copy = arena_copy(&plan->arena, (struct span){text, strlen(text) + 1}).data;

    free(text);
    return copy;
}

static struct publication_plan_item *append_item(const struct publication_planner *planner,
                                                 const struct publication_tree_node *node,
                                                 enum publication_plan_action action,
                                                 const char *reason)
{
    struct publication_plan *plan = planner->plan;

    plan->items = mem_grow(plan->items, &plan->capacity, plan->count + 1, sizeof *plan->items);
    plan->items[plan->count] = (struct publication_plan_item){
        .action = action,
        .node = node,
        .root = planner->root,
        .name = node->name,
        .root_schema = planner->root->schema,
        .root_table = planner->root->table,
        .reason = reason,
        .allows_no_identity = planner->allows_no_identity,
        .is_linked = planner->has_drops,
    };
    return &plan->items[plan->count++];
}

static void append_add_item(const struct publication_planner *planner,
                            const struct publication_tree_node *node)
{
    append_item(planner, node, PLAN_ADD, "it has not been added yet");
}

/*
 * Returns true if listing `node` breaks UPDATE and DELETE. One with a column list or row filter is
 * kept, since it would later be added again without them.
 */
static bool is_drop_required(const struct publication_planner *planner,
                             const struct publication_tree_node *node)
{
    return node->is_listed && node->has_keyless_leaf && !node->is_filtered &&
           !planner->allows_no_identity;
}

static bool is_published_after_drops(const struct publication_planner *planner,
                                     const struct publication_tree_node *node)
{
    for (; node; node = node->parent)
        if (node->is_listed && !is_drop_required(planner, node))
            return true;
    return false;
}

static bool is_root_listable(const struct publication_planner *planner)
{
    const struct publication_tree_node *root = planner->root;

    return planner->is_selected && !root->is_leaf && !root->is_listed && !root->is_unlogged &&
           !root->denied_role && !planner->excluded_name &&
           (planner->allows_no_identity || (root->has_primary_key && !root->has_keyless_leaf));
}

static void plan_leaf(const struct publication_planner *planner,
                      const struct publication_tree_node *leaf, bool is_root_added)
{
    struct publication_plan *plan = planner->plan;

    if (leaf->is_unlogged) {
        append_item(planner, leaf, PLAN_NONE, "it is unlogged")->fix =
            publication_plan_adopt_text(plan, mem_format("ALTER TABLE %s SET LOGGED;", leaf->name));
    } else if (planner->excluded_name) {
        append_item(
            planner, leaf, PLAN_NONE,
            publication_plan_adopt_text(
                plan, mem_format("it was excluded under the name %s", planner->excluded_name)));
    } else if (leaf->identity_fix && !planner->allows_no_identity) {
        struct publication_plan_item *item =
            append_item(planner, leaf, PLAN_NONE, "it has no usable replica identity");

        item->fix = leaf->identity_fix;
        item->is_keyless = true;
        item->stays_published = is_published_after_drops(planner, leaf);
    } else if (is_root_added || is_published_after_drops(planner, leaf)) {
        return;
    } else if (leaf->denied_role && !leaf->is_published) {
        char *reason = mem_format("role %s cannot read it", leaf->denied_role);

        append_item(planner, leaf, PLAN_NONE, publication_plan_adopt_text(plan, reason))->fix =
            leaf->privilege_fix;
    } else {
        append_add_item(planner, leaf);
    }
}

static void plan_table(struct publication_plan *plan, const struct publication_tree_node *root)
{
    enum selection_policy policy = recorded_selection_get_policy(&plan->selection, root);
    struct publication_planner planner = {
        .plan = plan,
        .root = root,
        .is_selected = policy >= POLICY_INCLUDE,
        .allows_no_identity = policy == POLICY_INCLUDE_KEYLESS ||
                              (plan->publication.exists && !plan->publication.needs_identity),
        .excluded_name = root->has_listed_node
                             ? NULL
                             : recorded_selection_get_excluded_name(&plan->selection, root),
    };
    bool is_root_added = is_root_listable(&planner);

    for (const struct publication_tree_node *node = root; node < root->end; node++) {
        if (is_drop_required(&planner, node)) {
            append_item(&planner, node, PLAN_DROP, NULL);
            planner.has_drops = true;
        }
    }
    if (is_root_added)
        append_add_item(&planner, root);
    for (const struct publication_tree_node *node = root; node < root->end; node++)
        if (node->is_leaf && (planner.is_selected || node->is_published))
            plan_leaf(&planner, node, is_root_added);
}

void publication_plan_compute(struct publication_plan *plan)
{
    plan->count = 0;
    FOR_EACH_ROOT (root, &plan->tree)
        plan_table(plan, root);
}

static bool read_selection(struct db *db, const char *name, struct publication_plan *plan,
                           struct error *err)
{
    publication_plan_release(plan);
    if (!publication_read(db, name, &plan->publication, err) ||
        (plan->publication.is_managed &&
         !publication_read_selection(db, name, &plan->selection_text, err)))
        return false;
    return !plan->selection_text ||
           recorded_selection_parse(&plan->selection, plan->selection_text, err) ||
           error_context(err, "cannot use publication \"%s\"", name);
}

bool publication_plan_read_state(struct db *db, const char *name, const char *role,
                                 struct publication_plan *plan, struct error *err)
{
    return read_selection(db, name, plan, err) &&
           publication_tree_read(db, name, role, &plan->tree, err);
}

bool publication_plan_read(struct db *db, const char *name, const char *role,
                           struct publication_plan *plan, struct error *err)
{
    if (!read_selection(db, name, plan, err) ||
        (plan->selection_text && !publication_tree_read(db, name, role, &plan->tree, err)))
        return false;
    publication_plan_compute(plan);
    return true;
}

void publication_plan_release(struct publication_plan *plan)
{
    free(plan->items);
    free(plan->selection_text);
    recorded_selection_release(&plan->selection);
    publication_tree_release(&plan->tree);
    arena_release(&plan->arena);
    *plan = (struct publication_plan){0};
}

bool plan_item_breaks_writes(const struct publication_plan_item *item)
{
    return item->is_keyless &&
           (item->stays_published || (item->node->is_published && !item->is_done));
}

char *plan_item_describe(const struct publication_plan_item *item)
{
    if (plan_item_breaks_writes(item))
        return mem_format("UPDATE and DELETE fail on the published table %s: %s", item->name,
                          item->reason);
    return mem_format("table %s is not published: %s", item->name, item->reason);
}

void plan_item_log_change(const struct publication_plan_item *item, const char *publication)
{
    if (item->is_done && item->action == PLAN_ADD)
        log_notice("added table %s to publication \"%s\"", item->name, publication);
    else if (item->is_done && item->action == PLAN_DROP)
        log_notice("removed table %s from publication \"%s\", so that UPDATE and DELETE work "
                   "without a replica identity",
                   item->name, publication);
}

void plan_item_log_warning(const struct publication_plan_item *item)
{
    char *message = plan_item_describe(item);

    log_warning("%s", message);
    if (item->fix)
        log_hint("%s", item->fix);
    free(message);
}
