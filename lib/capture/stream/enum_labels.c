/* Compares the enum values of rows with the labels of their schema. */
#include "capture/stream/enum_labels.h"

#include <stdlib.h>

#include "base/bytes.h"

enum { ARRAY_HEADER_BYTES = 12, ARRAY_DIMENSION_BYTES = 8 };

struct enum_column_labels {
    size_t column_index;
    bool is_array;
    /* From each known name to a uint32_t: the transaction that recently set that name, or 0. */
    struct map rename_xids_by_name;
    uint32_t *rename_xids; /* one for each label of the schema, and a last one that stays 0 */
    size_t label_count;
};

/* The state of one enum_labels_check_row(). */
struct row_label_check {
    struct enum_column_labels *column;
    uint32_t xid;
    struct enum_label_findings findings;
};

static bool is_xid_before(uint32_t xid, uint32_t other_xid)
{
    return (int32_t)(xid - other_xid) < 0;
}

/* Returns the catalog's first column with the base type `type_oid`, or NULL. */
static const struct catalog_column *find_column_of_type(const struct table_schema *schema,
                                                        uint32_t type_oid)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->column_count; i++)
        if (catalog->columns[i].base_oid == type_oid)
            return &catalog->columns[i];
    return NULL;
}

/*
 * Records the labels that got their names after the schema's transaction began. If all did, a
 * subtransaction of it created the type, and none was renamed. `catalog_xmax` excludes old stamps
 * that look recent after an xid wraparound.
 */
static void load_rename_xids(struct enum_column_labels *column, const struct table_schema *schema,
                             uint32_t catalog_xmax)
{
    const struct catalog_column *catalog_resolve_column =
        find_column_of_type(schema, schema->columns[column->column_index].base_oid);
    size_t recent_count = 0;

    if (!catalog_resolve_column || catalog_resolve_column->label_stamp_count != column->label_count)
        return;
    for (size_t i = 0; i < column->label_count; i++) {
        uint32_t xid = (uint32_t)catalog_resolve_column->label_stamps[i].stamp;

        if (is_xid_before(schema->transaction.xid, xid) && is_xid_before(xid, catalog_xmax)) {
            column->rename_xids[i] = xid;
            recent_count++;
        }
    }
    if (recent_count == column->label_count)
        memset(column->rename_xids, 0, column->label_count * sizeof *column->rename_xids);
}

void enum_labels_load(struct enum_labels *labels, const struct table_schema *schema,
                      uint32_t catalog_xmax)
{
    enum_labels_release(labels);
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct enum_type *type = schema->columns[i].enum_type;

        if (!type)
            continue;
        labels->columns =
            mem_resize(labels->columns, labels->column_count + 1, sizeof *labels->columns);

        struct enum_column_labels *column = &labels->columns[labels->column_count++];

        *column = (struct enum_column_labels){
            .column_index = i,
            .is_array = schema->columns[i].is_array,
            .rename_xids = mem_alloc_zeroed(type->labels.count + 1, sizeof *column->rename_xids),
            .label_count = type->labels.count,
        };
        for (size_t k = 0; k < column->label_count; k++)
            *map_put(&column->rename_xids_by_name, span_from_text(type->labels.items[k])) =
                &column->rename_xids[k];
        load_rename_xids(column, schema, catalog_xmax);
    }
}

void enum_labels_release(struct enum_labels *labels)
{
    for (size_t i = 0; i < labels->column_count; i++) {
        map_release(&labels->columns[i].rename_xids_by_name);
        free(labels->columns[i].rename_xids);
    }
    free(labels->columns);
    buf_release(&labels->element);
    *labels = (struct enum_labels){0};
}

static void check_label(struct row_label_check *check, struct span name)
{
    struct enum_column_labels *column = check->column;
    struct enum_label_findings *findings = &check->findings;
    uint32_t *rename_xid = map_get(&column->rename_xids_by_name, name);

    if (!rename_xid) {
        *map_put(&column->rename_xids_by_name, name) = &column->rename_xids[column->label_count];
        findings->unknown =
            mem_resize(findings->unknown, findings->unknown_count + 1, sizeof *findings->unknown);
        findings->unknown[findings->unknown_count++] =
            (struct unknown_label){column->column_index, mem_copy_span(name.data, name.len)};
    } else if (*rename_xid && is_xid_before(check->xid, *rename_xid)) {
        findings->has_renamed_label = true;
        *rename_xid = 0;
    }
}

static void check_binary_array(struct row_label_check *check, struct span bytes)
{
    size_t offset = ARRAY_HEADER_BYTES;

    if (bytes.len >= offset)
        offset += (size_t)load_be32(bytes.data) * ARRAY_DIMENSION_BYTES;
    while (offset + 4 <= bytes.len) {
        size_t len = load_be32(bytes.data + offset);

        offset += 4;
        /* A null element has the length -1. */
        if (len <= bytes.len - offset) {
            check_label(check, (struct span){bytes.data + offset, len});
            offset += len;
        }
    }
}

static void check_text_array(struct row_label_check *check, struct span text, struct buf *element)
{
    const char *end = text.data + text.len;
    bool in_quotes = false;
    bool was_quoted = false;

    element->len = 0;
    for (const char *p = memchr(text.data, '{', text.len); p && p < end; p++) {
        if (*p == '"') {
            in_quotes = !in_quotes;
            was_quoted = true;
        } else if (in_quotes || !strchr("{},", *p)) {
            p += *p == '\\' && p + 1 < end;
            buf_add_char(element, *p);
        } else {
            if (was_quoted || (element->len && !span_equals_text(buf_get_span(element), "NULL")))
                check_label(check, span_from_text(buf_get_text(element)));
            element->len = 0;
            was_quoted = false;
        }
    }
}

struct enum_label_findings enum_labels_check_row(struct enum_labels *labels, const struct cell *row,
                                                 uint32_t xid)
{
    struct row_label_check check = {.xid = xid};

    for (size_t i = 0; i < labels->column_count; i++) {
        struct enum_column_labels *column = check.column = &labels->columns[i];
        const struct cell *cell = &row[column->column_index];
        struct span value = {cell->data, cell->len};

        if (cell->kind != CELL_TEXT && cell->kind != CELL_BINARY)
            continue;
        if (!column->is_array)
            check_label(&check, value);
        else if (cell->kind == CELL_BINARY)
            check_binary_array(&check, value);
        else
            check_text_array(&check, value, &labels->element);
    }
    return check.findings;
}

void enum_label_findings_release(struct enum_label_findings *findings)
{
    for (size_t i = 0; i < findings->unknown_count; i++)
        free(findings->unknown[i].name);
    free(findings->unknown);
    *findings = (struct enum_label_findings){0};
}
