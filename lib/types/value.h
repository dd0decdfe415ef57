/* A column value in its JSON encoding, borrowed from a change line. */
#ifndef PGCDC_TYPES_VALUE_H
#define PGCDC_TYPES_VALUE_H

#include "base/buf.h"

enum value_kind {
    VALUE_ABSENT, /* not in the line, which is not the same as null */
    VALUE_NULL,
    VALUE_BOOL,
    VALUE_NUMBER,
    VALUE_STRING,
    VALUE_ARRAY,
    VALUE_OBJECT,
};

/* A JSON value as it stands in the line, with its quotes or brackets. Zeroed is absent. */
struct value {
    const char *data;
    uint32_t len;
    uint8_t kind; /* enum value_kind */
    bool escaped; /* a string with a backslash in it */
};

/* Returns the JSON text of `v`. */
static inline struct span value_json(struct value v)
{
    return (struct span){v.data, v.len};
}

/* Returns true if `v` is neither absent nor null. */
static inline bool value_is_set(struct value v)
{
    return v.kind > VALUE_NULL;
}

/* Returns a string's text without quotes and escapes, or the JSON of any other value. Borrowed from
 * the line, or from `scratch`, which it overwrites. Invalid escapes stay as they are. */
struct span value_text(struct value v, struct buf *scratch);
/* Returns true if `v` is a string whose text equals `text`. */
bool value_spells(struct value v, struct span text);

#endif
