/* Classifies column types for masks and conditions. */
#ifndef PGCDC_TOOLS_FILTER_COLUMN_TYPE_H
#define PGCDC_TOOLS_FILTER_COLUMN_TYPE_H

#include "model/table_schema.h"

enum type_class {
    TYPE_OTHER,
    TYPE_BOOL,
    TYPE_DECIMAL, /* the integer types and numeric */
    TYPE_FLOAT4,
    TYPE_FLOAT8,
    TYPE_TEXT,
    TYPE_PADDED_TEXT,
    TYPE_CITEXT,
    TYPE_ENUM,
    TYPE_UUID,
    TYPE_DATE,
    TYPE_TIMESTAMP,
    TYPE_TIMESTAMPTZ,
    TYPE_JSON,
};

/* Returns the class of the base type of `column`; for a built-in array, that of its elements. */
enum type_class type_class_from_column(const struct column *column);

static inline bool type_class_is_text(enum type_class type)
{
    return type >= TYPE_TEXT && type <= TYPE_CITEXT;
}

static inline bool type_class_is_time(enum type_class type)
{
    return type >= TYPE_DATE && type <= TYPE_TIMESTAMPTZ;
}

#endif
