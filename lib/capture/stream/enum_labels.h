/* Finds enum labels in rows that their schema lacks, since the WAL does not announce them. No I/O.
 */
#ifndef PGCDC_CAPTURE_STREAM_ENUM_LABELS_H
#define PGCDC_CAPTURE_STREAM_ENUM_LABELS_H

#include "base/map.h"
#include "model/change.h"
#include "model/table_schema.h"

/* The known labels of one table's enum columns. A zeroed struct has no columns. */
struct enum_labels {
    struct enum_column_labels *columns;
    size_t column_count;
    struct buf element; /* scratch space for an element of an array */
};

struct unknown_label {
    size_t column_index;
    char *name;
};

/* The result of enum_labels_check_row(). */
struct enum_label_findings {
    struct unknown_label *unknown;
    size_t unknown_count;
    /* The row has a name that was given to another label after the row's transaction. */
    bool has_renamed_label;
};

/* Replaces `labels` with those of `schema`, whose catalog snapshot has the xmax `catalog_xmax`. */
void enum_labels_load(struct enum_labels *labels, const struct table_schema *schema,
                      uint32_t catalog_xmax);
void enum_labels_release(struct enum_labels *labels);

/* Checks the labels of `row`, which transaction `xid` wrote. Each finding is returned only once. */
struct enum_label_findings enum_labels_check_row(struct enum_labels *labels, const struct cell *row,
                                                 uint32_t xid);
void enum_label_findings_release(struct enum_label_findings *findings);

#endif
