/* Evaluates and edits the rules and overrides of a recorded selection. */
#include "pg/recorded_selection.h"

#include <stdlib.h>

#include "base/invariant.h"

static const char *copy_string(struct recorded_selection *recorded, const char *text)
{
    return arena_copy(&recorded->arena, (struct span){text, strlen(text) + 1}).data;
}

static struct text_list copy_list(struct recorded_selection *recorded, struct text_list list)
{
    const char **items = arena_alloc(&recorded->arena, (list.count + 1) * sizeof *items);

    for (size_t i = 0; i < list.count; i++)
        items[i] = copy_string(recorded, list.items[i]);
    return (struct text_list){items, list.count};
}

static bool are_lists_equal(struct text_list a, struct text_list b)
{
    for (size_t i = 0; a.count == b.count && i < a.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0)
            return false;
    return a.count == b.count;
}

/* Deletes the rules with the patterns of `options`, which a new rule would make unreachable. */
static void delete_equal_rules(struct recorded_selection *recorded, const struct selection *options)
{
    size_t kept_count = 0;

    for (size_t i = 0; i < recorded->rule_count; i++) {
        struct selection *other = &recorded->rules[i]->selection;

        if (are_lists_equal(other->tables, options->tables) &&
            are_lists_equal(other->excluded, options->excluded) &&
            are_lists_equal(other->schemas, options->schemas))
            selection_release(other);
        else
            recorded->rules[kept_count++] = recorded->rules[i];
    }
    recorded->rule_count = kept_count;
}

bool recorded_selection_append_rule(struct recorded_selection *recorded,
                                    const struct selection *options, enum selection_policy policy,
                                    struct error *err)
{
    struct selection_rule *rule = arena_alloc(&recorded->arena, sizeof *rule);

    *rule =
        (struct selection_rule){.selection = {.tables = copy_list(recorded, options->tables),
                                              .excluded = copy_list(recorded, options->excluded),
                                              .schemas = copy_list(recorded, options->schemas)},
                                .policy = policy};
    delete_equal_rules(recorded, options);
    recorded->rules = mem_grow(recorded->rules, &recorded->rule_capacity, recorded->rule_count + 1,
                               sizeof(struct selection_rule *));
    recorded->rules[recorded->rule_count++] = rule;
    return selection_compile(&rule->selection, err);
}

/* Appends a rule whose patterns have been compiled before, and so are valid. */
static void append_valid_rule(struct recorded_selection *recorded, const struct selection *options,
                              enum selection_policy policy)
{
    struct error err = {0};
    bool is_valid = recorded_selection_append_rule(recorded, options, policy, &err);

    ASSERT(is_valid);
}

void recorded_selection_append_override(struct recorded_selection *recorded, const char *name,
                                        uint32_t oid, enum selection_policy policy)
{
    struct table_override *override = arena_alloc(&recorded->arena, sizeof *override);

    *override = (struct table_override){copy_string(recorded, name), oid, policy};
    recorded->overrides = mem_grow(recorded->overrides, &recorded->override_capacity,
                                   recorded->override_count + 1, sizeof(struct table_override *));
    recorded->overrides[recorded->override_count++] = override;
    *map_put(&recorded->overrides_by_name, span_from_text(name)) = override;
    *map_put(&recorded->overrides_by_oid, MAP_KEY(oid)) = override;
}

void recorded_selection_release(struct recorded_selection *recorded)
{
    for (size_t i = 0; i < recorded->rule_count; i++)
        selection_release(&recorded->rules[i]->selection);
    free(recorded->rules);
    free(recorded->overrides);
    map_release(&recorded->overrides_by_name);
    map_release(&recorded->overrides_by_oid);
    arena_release(&recorded->arena);
    *recorded = (struct recorded_selection){0};
}

static enum selection_policy get_rule_policy(const struct recorded_selection *recorded,
                                             const struct publication_tree_node *root)
{
    for (size_t i = recorded->rule_count; !root->is_internal && i-- > 0;)
        if (selection_matches(&recorded->rules[i]->selection, root->schema, root->table))
            return recorded->rules[i]->policy;
    return POLICY_NONE;
}

enum selection_policy recorded_selection_get_policy(const struct recorded_selection *recorded,
                                                    const struct publication_tree_node *root)
{
    const struct table_override *by_name =
        map_get(&recorded->overrides_by_name, span_from_text(root->name));
    const struct table_override *by_oid = map_get(&recorded->overrides_by_oid, MAP_KEY(root->oid));

    /* After a restore the oid may be another table's, so it never causes a table to be added. */
    if (by_oid && by_oid->policy == POLICY_INCLUDE_KEYLESS && root->is_listed)
        return by_oid->policy;
    return by_name && by_name->policy ? by_name->policy : get_rule_policy(recorded, root);
}

const char *recorded_selection_get_excluded_name(const struct recorded_selection *recorded,
                                                 const struct publication_tree_node *root)
{
    const struct table_override *by_oid = map_get(&recorded->overrides_by_oid, MAP_KEY(root->oid));

    return by_oid && by_oid->policy == POLICY_EXCLUDE && strcmp(by_oid->name, root->name) != 0
               ? by_oid->name
               : NULL;
}

void recorded_selection_set_policy(struct recorded_selection *recorded,
                                   const struct publication_tree_node *root,
                                   enum selection_policy policy)
{
    struct table_override *by_name =
        map_get(&recorded->overrides_by_name, span_from_text(root->name));
    struct table_override *by_oid = map_get(&recorded->overrides_by_oid, MAP_KEY(root->oid));

    if (by_name)
        by_name->policy = POLICY_NONE;
    /* An override under the table's former name still applies to that name. */
    if (by_oid)
        by_oid->oid = 0;
    *map_put(&recorded->overrides_by_oid, MAP_KEY(root->oid)) = NULL;
    if (policy)
        recorded_selection_append_override(recorded, root->name, root->oid, policy);
}

static void include_table(struct recorded_selection *recorded,
                          const struct publication_tree_node *root, enum selection_policy policy)
{
    enum selection_policy previous = recorded_selection_get_policy(recorded, root);

    if (previous > policy)
        policy = previous;
    /* Without rules nothing is added automatically, so a plain table needs no override. */
    bool is_implied = get_rule_policy(recorded, root) == policy ||
                      (recorded->rule_count == 0 && policy == POLICY_INCLUDE);

    recorded_selection_set_policy(recorded, root, is_implied ? POLICY_NONE : policy);
}

void recorded_selection_include(struct recorded_selection *recorded,
                                const struct publication_tree *tree,
                                const struct selection *options, bool allow_no_identity)
{
    enum selection_policy policy = allow_no_identity ? POLICY_INCLUDE_KEYLESS : POLICY_INCLUDE;
    bool is_rule = selection_is_rule(options);

    /* The new rule must not withdraw what an earlier --allow-no-identity has published. */
    FOR_EACH_ROOT (root, tree)
        if (is_rule && !allow_no_identity && root->is_listed && root->has_keyless_leaf &&
            get_rule_policy(recorded, root) == POLICY_INCLUDE_KEYLESS)
            recorded_selection_set_policy(recorded, root, POLICY_INCLUDE_KEYLESS);
    if (is_rule)
        append_valid_rule(recorded, options, policy);
    FOR_EACH_ROOT (root, tree) {
        if (is_rule && root->is_internal)
            continue;
        if (selection_matches(options, root->schema, root->table))
            include_table(recorded, root, policy);
        else if (is_rule && !root->has_listed_node &&
                 !recorded_selection_get_policy(recorded, root) &&
                 selection_excludes(options, root->schema, root->table))
            recorded_selection_set_policy(recorded, root, POLICY_EXCLUDE);
    }
}

void recorded_selection_exclude(struct recorded_selection *recorded,
                                const struct publication_tree *tree,
                                const struct selection *options)
{
    if (recorded->rule_count > 0 && selection_is_rule(options))
        append_valid_rule(recorded, options, POLICY_EXCLUDE);
    FOR_EACH_ROOT (root, tree)
        if (selection_matches(options, root->schema, root->table))
            recorded_selection_set_policy(recorded, root,
                                          recorded->rule_count ? POLICY_EXCLUDE : POLICY_NONE);
}
