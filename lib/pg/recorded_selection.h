/*
 * The selection that is recorded with a publication: which tables belong in it, including those
 * that do not exist yet. It is stored as JSON in the publication's comment. No I/O.
 *
 * An override for a table takes precedence over the rules. Of the rules, the last match applies.
 * A rule's pattern without a schema matches in any schema, so the result does not depend on the
 * search_path of the role that evaluates it.
 */
#ifndef PGCDC_PG_RECORDED_SELECTION_H
#define PGCDC_PG_RECORDED_SELECTION_H

#include "pg/publication_tree.h"
#include "pg/selection.h"

enum selection_policy {
    POLICY_NONE,
    POLICY_EXCLUDE,
    POLICY_INCLUDE,
    POLICY_INCLUDE_KEYLESS, /* --allow-no-identity */
};

/* Applies `policy` to the tables that `selection` matches. */
struct selection_rule {
    struct selection selection;
    enum selection_policy policy;
};

/* The policy of one table. `oid` survives a rename, and `name` a recreation or a restore. */
struct table_override {
    const char *name;
    uint32_t oid;
    enum selection_policy policy;
};

/* Rules and per-table overrides. A zeroed struct selects nothing. */
struct recorded_selection {
    struct selection_rule **rules;
    size_t rule_count;
    size_t rule_capacity;
    struct table_override **overrides;
    size_t override_count;
    size_t override_capacity;
    bool sets_identity_full; /* --set-identity-full */
    struct map overrides_by_name;
    struct map overrides_by_oid;
    struct arena arena;
};

/* Parses the result of recorded_selection_format(). Invalid `text` is STATUS_PERMANENT. */
bool recorded_selection_parse(struct recorded_selection *recorded, const char *text,
                              struct error *err);
/* Returns the selection as one line of JSON, which the caller frees. */
char *recorded_selection_format(const struct recorded_selection *recorded);
/* Frees the contents of `recorded`, and zeroes it. */
void recorded_selection_release(struct recorded_selection *recorded);

/* Appends a rule with copies of the patterns of `options`. Fails if a pattern is invalid. */
bool recorded_selection_append_rule(struct recorded_selection *recorded,
                                    const struct selection *options, enum selection_policy policy,
                                    struct error *err);
/* Appends an override for the table with this qualified `name` and `oid`. */
void recorded_selection_append_override(struct recorded_selection *recorded, const char *name,
                                        uint32_t oid, enum selection_policy policy);

/* Returns the policy for the root table `root`. */
enum selection_policy recorded_selection_get_policy(const struct recorded_selection *recorded,
                                                    const struct publication_tree_node *root);
/* Returns the name under which `root` was excluded, if it has been renamed since; else NULL. */
const char *recorded_selection_get_excluded_name(const struct recorded_selection *recorded,
                                                 const struct publication_tree_node *root);
/* Sets the override for `root`. POLICY_NONE deletes it. */
void recorded_selection_set_policy(struct recorded_selection *recorded,
                                   const struct publication_tree_node *root,
                                   enum selection_policy policy);

/* Returns true if `options` also stands for future tables: --all-tables or --schema. */
static inline bool selection_is_rule(const struct selection *options)
{
    return options->schemas.count > 0 || options->tables.count == 0;
}

/* Records that the tables of `options`, a bound selection, are published. */
void recorded_selection_include(struct recorded_selection *recorded,
                                const struct publication_tree *tree,
                                const struct selection *options, bool allow_no_identity);
/* Records that the tables of `options`, a bound selection, are no longer published. */
void recorded_selection_exclude(struct recorded_selection *recorded,
                                const struct publication_tree *tree,
                                const struct selection *options);

#endif
