#include "parquet/thrift.h"

#include "base/bytes.h"
#include "base/invariant.h"

/* A header byte holds an id delta or a list's count in its upper half, and a type in its lower. */
enum { MAX_HALF_BYTE = 15 };

static void add_field_header(struct thrift_writer *writer, int id, enum thrift_type type)
{
    if (id == THRIFT_ELEMENT)
        return;

    int delta = id - writer->last_ids[writer->depth];
    ASSERT(delta > 0 && delta <= MAX_HALF_BYTE);
    buf_add_char(writer->out, (char)((unsigned)delta << 4 | type));
    writer->last_ids[writer->depth] = id;
}

void thrift_add_bool(struct thrift_writer *writer, int id, bool value)
{
    add_field_header(writer, id, value ? THRIFT_TRUE : THRIFT_FALSE);
}

void thrift_add_byte(struct thrift_writer *writer, int id, char value)
{
    add_field_header(writer, id, THRIFT_BYTE);
    buf_add_char(writer->out, value);
}

void thrift_add_i32(struct thrift_writer *writer, int id, int32_t value)
{
    add_field_header(writer, id, THRIFT_I32);
    buf_add_varint(writer->out, zigzag_encode(value));
}

void thrift_add_i64(struct thrift_writer *writer, int id, int64_t value)
{
    add_field_header(writer, id, THRIFT_I64);
    buf_add_varint(writer->out, zigzag_encode(value));
}

void thrift_add_binary(struct thrift_writer *writer, int id, struct span value)
{
    add_field_header(writer, id, THRIFT_BINARY);
    buf_add_varint(writer->out, value.len);
    buf_add_span(writer->out, value);
}

void thrift_begin_list(struct thrift_writer *writer, int id, enum thrift_type type, size_t count)
{
    add_field_header(writer, id, THRIFT_LIST);
    buf_add_char(writer->out, (char)((count < MAX_HALF_BYTE ? count : MAX_HALF_BYTE) << 4 | type));
    if (count >= MAX_HALF_BYTE)
        buf_add_varint(writer->out, count);
}

void thrift_begin_struct(struct thrift_writer *writer, int id)
{
    ASSERT(writer->depth + 1 < THRIFT_MAX_DEPTH);
    add_field_header(writer, id, THRIFT_STRUCT);
    writer->last_ids[++writer->depth] = 0;
}

void thrift_end_struct(struct thrift_writer *writer)
{
    buf_add_char(writer->out, THRIFT_STOP);
    writer->depth--;
}

void thrift_add_empty_struct(struct thrift_writer *writer, int id)
{
    thrift_begin_struct(writer, id);
    thrift_end_struct(writer);
}

static void mark_failed(struct thrift_reader *reader)
{
    reader->rest.len = 0;
    reader->has_failed = true;
}

static struct span read_bytes(struct thrift_reader *reader, uint64_t count)
{
    if (count > reader->rest.len || !count) {
        if (count)
            mark_failed(reader);
        return (struct span){"", 0};
    }

    struct span bytes = {reader->rest.data, count};
    reader->rest = (struct span){bytes.data + count, reader->rest.len - count};
    return bytes;
}

static unsigned read_byte(struct thrift_reader *reader)
{
    return (unsigned char)*read_bytes(reader, 1).data;
}

static uint64_t read_varint(struct thrift_reader *reader)
{
    uint64_t number;

    if (span_consume_varint(&reader->rest, &number))
        return number;
    mark_failed(reader);
    return 0;
}

int64_t thrift_read_integer(struct thrift_reader *reader)
{
    return zigzag_decode(read_varint(reader));
}

struct span thrift_read_binary(struct thrift_reader *reader)
{
    return read_bytes(reader, read_varint(reader));
}

bool thrift_read_field(struct thrift_reader *reader, struct thrift_field *field)
{
    unsigned header = read_byte(reader);

    field->type = header & MAX_HALF_BYTE;
    if (field->type == THRIFT_STOP)
        return false;
    field->id = header >> 4 ? field->id + (header >> 4) : (int16_t)thrift_read_integer(reader);
    return true;
}

size_t thrift_read_list(struct thrift_reader *reader, enum thrift_type *element_type)
{
    unsigned header = read_byte(reader);
    uint64_t count = header >> 4 == MAX_HALF_BYTE ? read_varint(reader) : header >> 4;

    *element_type = header & MAX_HALF_BYTE;
    if (count <= reader->rest.len)
        return count;
    mark_failed(reader);
    return 0;
}

static void skip_nested_value(struct thrift_reader *reader, enum thrift_type type, int depth)
{
    enum thrift_type element_type;

    if (depth > THRIFT_MAX_DEPTH || type == THRIFT_STOP || type == THRIFT_MAP ||
        type > THRIFT_STRUCT) {
        mark_failed(reader);
    } else if (type == THRIFT_BYTE || type == THRIFT_DOUBLE) {
        read_bytes(reader, type == THRIFT_BYTE ? 1 : sizeof(double));
    } else if (type == THRIFT_BINARY) {
        thrift_read_binary(reader);
    } else if (type == THRIFT_STRUCT) {
        for (struct thrift_field field = {0}; thrift_read_field(reader, &field);)
            skip_nested_value(reader, field.type, depth + 1);
    } else if (type >= THRIFT_LIST) {
        /* A boolean takes a byte only as an element. */
        for (size_t count = thrift_read_list(reader, &element_type); count && !reader->has_failed;
             count--)
            skip_nested_value(reader, element_type < THRIFT_BYTE ? THRIFT_BYTE : element_type,
                              depth + 1);
    } else if (type >= THRIFT_I16) {
        read_varint(reader);
    }
}

void thrift_skip_value(struct thrift_reader *reader, enum thrift_type type)
{
    skip_nested_value(reader, type, 0);
}
