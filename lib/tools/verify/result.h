/* The results of comparing tables. No I/O. */
#ifndef PGCDC_TOOLS_VERIFY_RESULT_H
#define PGCDC_TOOLS_VERIFY_RESULT_H

#include "capture/backfill/key_list.h"
#include "tools/verify/ranges.h"

enum difference_kind { ROW_MISSING, ROW_EXTRA, ROW_DIFFERENT, DIFFERENCE_KIND_COUNT };

/* A difference that the report lists. */
struct listed_difference {
    enum difference_kind kind;
    int64_t row_count;
    struct text_list identity;     /* as in struct row_difference */
    struct text_list column_names; /* for ROW_DIFFERENT: the columns that differ */
};

/* The result for one table. Starts zeroed, and owns its pointers. */
struct table_result {
    char *nspname;
    char *relname;
    struct table_schema *schema; /* NULL if the table is not published */
    char *problem;               /* why its rows were not compared; or NULL */
    int64_t row_counts[SIDE_COUNT];
    int64_t difference_counts[DIFFERENCE_KIND_COUNT];
    int64_t pending_count; /* the differences that in-flight changes explain */
    bool is_target_behind; /* the target did not apply those changes in time */

    struct listed_difference *listed; /* the first differences */
    size_t listed_count;
    size_t listed_capacity;
    struct arena arena;

    struct key_list repair_keys; /* of all differences, unless `needs_snapshot` */
    bool needs_snapshot;         /* the differences cannot be repaired by key */
};

/* Starts zeroed, and owns its items. */
struct table_result_list {
    struct table_result *items;
    size_t count;
    size_t capacity;
};

/* Counts `difference`, and lists it if fewer than `limit` are listed. */
void table_result_add_difference(struct table_result *result,
                                 const struct row_difference *difference, int64_t limit);
/* Returns the number of rows that differ. A missing table or column counts as one. */
int64_t table_result_count_differences(const struct table_result *result);
/* Returns "equal", "differs", "behind" or "unpublished". */
const char *table_result_get_outcome(const struct table_result *result);
/* Frees the contents of `result`, and zeroes it. */
void table_result_release(struct table_result *result);

/* Moves `result` to the end of `list`, and zeroes it. */
void table_result_list_append(struct table_result_list *list, struct table_result *result);
/* Frees the contents of `list`, and zeroes it. */
void table_result_list_release(struct table_result_list *list);

/* Returns "missing", "extra" or "different". */
const char *difference_kind_get_name(enum difference_kind kind);
/* Returns true, and sets *number, if a report shows the value `text` of `column` as a number. */
bool identity_value_parse_number(const struct column *column, const char *text, int64_t *number);

#endif
