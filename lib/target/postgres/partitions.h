/* Keeps the partitions of a table that is partitioned on the target in step with the source's. */
#ifndef PGCDC_TARGET_POSTGRES_PARTITIONS_H
#define PGCDC_TARGET_POSTGRES_PARTITIONS_H

#include "target/postgres/target_catalog.h"
#include "target/sql/dialect.h"

/*
 * Implements DDL_ADD_PARTITIONS for the table `relation`: adds a statement for each new leaf of the
 * source and its ancestors, where the target has the same partitioning.
 */
bool partitions_render_new_leaves(struct db *db, const char *feed_id,
                                  const struct migration_request *request,
                                  const struct target_relation *relation, struct ddl_script *script,
                                  struct error *err);
/*
 * Adds statements that detach `relation` from a table that a feed owns, and that detach from it the
 * partitions that a feed copies as tables of their own. Otherwise a copy of the parent would delete
 * their rows. `schema` is the source's schema for `relation`.
 */
bool partitions_render_detaches(struct db *db, const struct table_schema *schema,
                                const struct target_relation *relation, struct ddl_script *script,
                                struct error *err);

/*
 * Sets *owner, which the caller frees, to the feed that owns a table of which the table `oid` is or
 * recently was a partition; or to NULL.
 */
bool partitions_find_parent_owner(struct db *db, const char *feed_id, uint32_t oid, char **owner,
                                  struct error *err);
/*
 * Sets *name, which the caller frees, to the partition of `relation` that has `bound`; or to NULL.
 */
bool partitions_find_by_bound(struct db *db, const struct target_relation *relation,
                              const char *bound, char **name, struct error *err);

#endif
