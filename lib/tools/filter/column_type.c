#include "tools/filter/column_type.h"

#include "types/type_oid.h"

#define ENTRY(name, type)                    \
    {                                        \
        OID_##name, OID_##name##_ARRAY, type \
    }

static const struct {
    uint32_t oid;
    uint32_t array_oid;
    enum type_class type;
} BUILT_IN_CLASSES[] = {
    ENTRY(BOOL, TYPE_BOOL),           ENTRY(INT2, TYPE_DECIMAL),
    ENTRY(INT4, TYPE_DECIMAL),        ENTRY(INT8, TYPE_DECIMAL),
    ENTRY(NUMERIC, TYPE_DECIMAL),     ENTRY(FLOAT4, TYPE_FLOAT4),
    ENTRY(FLOAT8, TYPE_FLOAT8),       ENTRY(TEXT, TYPE_TEXT),
    ENTRY(VARCHAR, TYPE_TEXT),        ENTRY(BPCHAR, TYPE_PADDED_TEXT),
    ENTRY(UUID, TYPE_UUID),           ENTRY(DATE, TYPE_DATE),
    ENTRY(TIMESTAMP, TYPE_TIMESTAMP), ENTRY(TIMESTAMPTZ, TYPE_TIMESTAMPTZ),
    ENTRY(JSON, TYPE_JSON),           ENTRY(JSONB, TYPE_JSON),
};

enum type_class type_class_from_column(const struct column *column)
{
    const char *dot = strrchr(column->base, '.');

    for (size_t i = 0; i < COUNT_OF(BUILT_IN_CLASSES); i++)
        if (column->base_oid == BUILT_IN_CLASSES[i].oid ||
            column->base_oid == BUILT_IN_CLASSES[i].array_oid)
            return BUILT_IN_CLASSES[i].type;
    if (column->enum_type)
        return column->is_array ? TYPE_OTHER : TYPE_ENUM;
    return strcmp(dot ? dot + 1 : column->base, "citext") == 0 ? TYPE_CITEXT : TYPE_OTHER;
}
