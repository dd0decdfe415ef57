/*
 * Every table and partition of the database, with the facts that decide whether a publication can
 * list it. Reading them takes no table lock and needs no privilege.
 */
#ifndef PGCDC_PG_PUBLICATION_TREE_H
#define PGCDC_PG_PUBLICATION_TREE_H

#include "pg/publication.h"
#include "pg/selection.h"

/* A table or partition. The strings are borrowed from the tree. */
struct publication_tree_node {
    uint32_t oid;
    const char *schema;
    const char *table;
    const char *name;                     /* qualified, and quoted as in SQL */
    struct publication_tree_node *parent; /* NULL for a root */
    struct publication_tree_node *end;    /* of a root: the node after its last partition */
    bool is_leaf;
    bool is_unlogged;
    bool is_internal; /* an extension member, or a work table of pg_repack */
    bool is_owned;    /* by the current role */
    bool has_primary_key;
    bool is_listed;            /* it has a row in pg_publication_rel */
    bool is_filtered;          /* that row has a column list or a row filter */
    bool is_published;         /* it or an ancestor is listed */
    bool has_listed_node;      /* it or a descendant is listed */
    bool has_keyless_leaf;     /* it or a descendant has an identity_fix */
    const char *identity_fix;  /* ALTER TABLE for a leaf without a usable replica identity */
    const char *denied_role;   /* a pipeline's role that cannot copy it; or NULL */
    const char *privilege_fix; /* the statements that grant denied_role access */
};

/*
 * All tables. Starts zeroed. Each root is directly followed by its partitions, parents before
 * children.
 */
struct publication_tree {
    struct publication_tree_node *nodes;
    size_t count;
    struct db_result *result;
    struct keyless_table_list keyless_tables;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `root` is a declarator. */
#define FOR_EACH_ROOT(root, tree)                                  \
    for (const struct publication_tree_node *root = (tree)->nodes; \
         root && root < (tree)->nodes + (tree)->count; root = root->end)
/* NOLINTEND(bugprone-macro-parentheses) */

/* As a `role` argument, stands for current_user. */
#define CURRENT_ROLE ""

/*
 * Reads the tree for `publication`, or with NULL for a new managed one. `role` is the role that the
 * pipeline connects as. With NULL, that is the role that is reading one of the publication's slots,
 * or else any replication role; either counts only if it can read every table that is listed
 * already.
 */
bool publication_tree_read(struct db *db, const char *publication, const char *role,
                           struct publication_tree *tree, struct error *err);
/* Computes the members that depend on a node's descendants, as after a change of `identity_fix`. */
void publication_tree_update_flags(struct publication_tree *tree);
/* Frees the contents of `tree`, and zeroes it. */
void publication_tree_release(struct publication_tree *tree);

/* Returns the oids of the root tables that `options` matches. The caller frees them. */
uint32_t *publication_tree_match_roots(const struct publication_tree *tree,
                                       const struct selection *options, size_t *count);

#endif
