/*
 * A statement on a partitioned table locks each partition that its plan cannot exclude, and each
 * index of those. With thousands of partitions that would fill the server's lock table.
 */
#ifndef PGCDC_TARGET_POSTGRES_MANY_PARTITIONS_H
#define PGCDC_TARGET_POSTGRES_MANY_PARTITIONS_H

#include "pg/db.h"

/* Statements on a table with more partitions than this must not lock all of them. */
enum { MAX_LOCKED_PARTITIONS = 200 };

/*
 * If the partitioned table `name` has more than MAX_LOCKED_PARTITIONS leaves, sets *is_checked, and
 * sets *is_empty from one leaf at a time. Call it inside a transaction.
 */
bool many_partitions_check_empty(struct db *db, const char *name, bool *is_checked, bool *is_empty,
                                 struct error *err);

#endif
