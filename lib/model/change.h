/* Changes: as a producer captures them, and as a reader scans them from a line. */
#ifndef PGCDC_MODEL_CHANGE_H
#define PGCDC_MODEL_CHANGE_H

#include "base/lsn.h"
#include "types/value.h"

/* Orders and identifies a change. */
struct change_position {
    lsn_t commit_lsn;
    lsn_t lsn;
    uint64_t seq;
};

/* Returns a number below, at or above zero, as for qsort(). */
int change_position_compare(struct change_position a, struct change_position b);

enum cell_kind {
    CELL_ABSENT, /* the server did not send it: omitted from the line */
    CELL_NULL,
    CELL_UNCHANGED, /* omitted, and in `after` also named in `unchanged` */
    CELL_TEXT,      /* from the type's output function, without COPY's escapes */
    CELL_BINARY,    /* from its send function; only where writer_accepts_binary() */
};

/* One borrowed column value of a captured row. A row has one cell for each column of the schema. */
struct cell {
    const char *data;
    uint32_t len;
    uint8_t kind; /* enum cell_kind */
};

/* The `source` member of a change line, without the table's name. */
struct change_source {
    struct change_position position;
    uint32_t xid; /* 0 is written as null */
    int64_t ts_ms;
    const char *partition; /* the leaf as SCHEMA.TABLE in UTF-8; or NULL */
};

/*
 * A row change before serialization. A NULL row is written as null, or for moved_to and moved_from
 * not at all. `key` comes from `after`, or for a delete from `before`; it is null if the table or
 * that row lacks a part of it. `unchanged` comes from `after`, or for a delete from `moved_to`. The
 * producer fills unchanged cells from the old row, and makes unknown ones CELL_ABSENT.
 */
struct captured_row {
    char op; /* r, c, u or d */
    const struct cell *before;
    const struct cell *after;
    const struct cell *moved_to;   /* the new row of a key change; only its key is written */
    const struct cell *moved_from; /* the old row of a key change; only its key is written */
    bool is_doubtful; /* the previous change was compacted away, so a sink may lack unchanged values
                       */
};

/* A logical decoding message before serialization. */
struct captured_message {
    struct span prefix; /* as the server sent it */
    struct span content;
    bool is_transactional;
    bool is_untrusted; /* a role without privileges may have emitted it */
};

/* A member of a JSON object, or an element of an array. */
struct field {
    struct value name; /* absent for an element of an array */
    struct value value;
};

/* A JSON object or array with its members. `items` is reused from line to line. */
struct fields {
    struct value whole;
    struct field *items;
    size_t count;
    size_t capacity;
};

/* Returns the value of the member `name`, which is absent if there is none. */
struct value fields_get(const struct fields *fields, const char *name);
/* Frees `items` and zeroes the struct. */
void fields_release(struct fields *fields);

enum line_kind { LINE_BLANK, LINE_CONTROL, LINE_CHANGE };

/* A scanned line. Starts zeroed. Valid while the line is, and until the next scan into it. */
struct change {
    enum line_kind kind; /* only `line` and `members` are set for a control line */
    struct span line;
    struct fields members;   /* of the line itself, including those that are not named below */
    bool has_unicode_escape; /* which may be \u0000 or half a pair: valid JSON, but not text */
    char op;
    struct value schema;
    struct value table;
    struct value partition;
    struct change_position position;
    uint64_t xid;
    int64_t ts_ms;
    struct fields source;
    struct fields key;
    struct fields before;
    struct fields after;
    struct fields unchanged;
    struct fields moved_to;
    struct fields moved_from;
};

/* Appends the schema name, a zero byte and the table name: a key for maps, and two C strings once
 * terminated. */
void change_append_table_key(const struct change *change, struct buf *out);
/* Frees the member arrays. */
void change_release(struct change *change);

#endif
