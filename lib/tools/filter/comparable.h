/* Converts the text of a value into a form that compares as the value does in PostgreSQL. */
#ifndef PGCDC_TOOLS_FILTER_COMPARABLE_H
#define PGCDC_TOOLS_FILTER_COMPARABLE_H

#include "model/partition_value.h"
#include "tools/filter/column_type.h"

struct comparable_type {
    enum type_class type;
    const struct enum_type *enum_type; /* of TYPE_ENUM */
};

/* Starts zeroed. Converted values stay valid until `arena` is reset. */
struct comparable_memory {
    struct arena arena;
    struct buf scratch;
};

/* Sets `value`, for partition_value_compare(). Returns false if `text` is no value of `type`. */
bool comparable_parse(struct partition_value *value, struct comparable_type type, struct span text,
                      struct comparable_memory *memory);
void comparable_memory_release(struct comparable_memory *memory);

#endif
