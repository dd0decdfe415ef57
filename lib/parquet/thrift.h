/* Thrift's compact protocol, in which Parquet writes its page headers and its footer. */
#ifndef PGCDC_PARQUET_THRIFT_H
#define PGCDC_PARQUET_THRIFT_H

#include "base/buf.h"

enum thrift_type {
    THRIFT_STOP,
    THRIFT_TRUE,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT,
};

/* THRIFT_ELEMENT is the field id of a list's element, and of the outermost struct. */
enum { THRIFT_ELEMENT = 0, THRIFT_MAX_DEPTH = 16 };

/* Starts with only `out` set. */
struct thrift_writer {
    struct buf *out;
    int depth;
    int last_ids[THRIFT_MAX_DEPTH];
};

/* Each of these adds the field `id`, which is at most 15 above the struct's previous one. */
void thrift_add_bool(struct thrift_writer *writer, int id, bool value);
void thrift_add_byte(struct thrift_writer *writer, int id, char value);
void thrift_add_i32(struct thrift_writer *writer, int id, int32_t value);
void thrift_add_i64(struct thrift_writer *writer, int id, int64_t value);
void thrift_add_binary(struct thrift_writer *writer, int id, struct span value);
void thrift_add_empty_struct(struct thrift_writer *writer, int id);
/* Starts a list, whose `count` elements follow. */
void thrift_begin_list(struct thrift_writer *writer, int id, enum thrift_type type, size_t count);
void thrift_begin_struct(struct thrift_writer *writer, int id);
void thrift_end_struct(struct thrift_writer *writer);

/* After invalid input, `has_failed` is set, `rest` is empty, and every result is zero. */
struct thrift_reader {
    struct span rest;
    bool has_failed;
};

/* Starts zeroed for each struct. */
struct thrift_field {
    int64_t id;
    enum thrift_type type;
};

/* Advances `field` to the struct's next field, which the caller reads or skips. False at its end.
 */
bool thrift_read_field(struct thrift_reader *reader, struct thrift_field *field);
/* Reads an i16, i32 or i64. */
int64_t thrift_read_integer(struct thrift_reader *reader);
struct span thrift_read_binary(struct thrift_reader *reader);
/* Reads the header of a list, and returns its count. */
size_t thrift_read_list(struct thrift_reader *reader, enum thrift_type *element_type);
/* Skips the value of a field. */
void thrift_skip_value(struct thrift_reader *reader, enum thrift_type type);

#endif
