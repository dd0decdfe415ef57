/*
 * Finds the rows in which a table differs from its staging table. A thread does so on a second
 * connection, and leaves the result in that connection's temporary tables.
 */
#ifndef PGCDC_TARGET_SQLITE_DIFFERENCE_H
#define PGCDC_TARGET_SQLITE_DIFFERENCE_H

#include "target/sqlite/sqlite_target.h"

struct sqlite_difference;

/* The two parts of the result. */
enum difference_part {
    DIFFERENCE_REMOVED, /* the locator of each row that the staging table lacks */
    DIFFERENCE_ADDED,   /* the columns of each staged row that the table lacks */
    DIFFERENCE_PART_COUNT,
};

/*
 * Starts to compare the committed rows of `table_data` and of the table `quoted_staging_name`.
 * `locator` lists the columns that identify one row of the table. Returns NULL on failure.
 */
struct sqlite_difference *sqlite_difference_start(struct sqlite_target *sqlite,
                                                  const struct sqlite_table *table_data,
                                                  const char *quoted_staging_name,
                                                  const char *locator, struct error *err);
/* Cancels the comparison if it is running, and frees it. Accepts NULL. */
void sqlite_difference_free(struct sqlite_difference *difference);

/* Sets *is_ready once the functions below may be called. Fails if the comparison has failed. */
bool sqlite_difference_poll(struct sqlite_difference *difference, bool *is_ready,
                            struct error *err);
/* Sets *row to a statement that is on the next row of `part`, or to NULL after the last. */
bool sqlite_difference_read_row(struct sqlite_difference *difference, enum difference_part part,
                                sqlite3_stmt **row, struct error *err);
/* Returns the number of rows that the table has once the difference is written. */
int64_t sqlite_difference_get_expected_count(const struct sqlite_difference *difference);

#endif
