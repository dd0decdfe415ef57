/* Limits the number of tables in a transaction, so that it cannot fill a server's lock table. */
#ifndef PGCDC_APPLY_TRANSACTION_LIMIT_H
#define PGCDC_APPLY_TRANSACTION_LIMIT_H

#include "apply/input.h"

/*
 * Returns the index after the first checkpoint among the items `from` to `to` at which they have
 * named about 100 tables and partitions; or else `to`. For row changes of open tables, which run no
 * DDL, the limit is `max_open_tables` if that is higher.
 */
size_t transaction_limit_find_end(const struct input_batch *batch, size_t from, size_t to,
                                  size_t max_open_tables);

#endif
