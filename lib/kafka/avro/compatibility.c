/* Applies Avro's schema resolution rules to columns. The registry alone decides. */
#include "kafka/avro/compatibility.h"
#include "model/table_schema.h"

static bool is_number(enum connect_kind kind)
{
    return kind >= CONNECT_INT16 && kind <= CONNECT_DOUBLE;
}

static bool is_byte_sequence(enum connect_kind kind)
{
    return kind == CONNECT_STRING || kind == CONNECT_BYTES;
}

/* Returns true if `reader` accepts the non-null values of `writer`. */
static bool is_promotable(const struct connect_type *writer, const struct connect_type *reader)
{
    if (writer->kind == CONNECT_ARRAY && reader->kind == CONNECT_ARRAY)
        return is_promotable(writer->children, reader->children);
    if (is_number(writer->kind) && is_number(reader->kind))
        return writer->kind <= reader->kind || writer->kind <= CONNECT_INT32;
    if (writer->kind == CONNECT_STRUCT && reader->kind == CONNECT_STRUCT)
        return nullable_text_equals(writer->name, reader->name);
    return writer->kind == reader->kind ||
           (is_byte_sequence(writer->kind) && is_byte_sequence(reader->kind));
}

static void describe_unreadable_columns(const struct connect_type *writer,
                                        const struct connect_type *reader, bool is_reader_newer,
                                        struct buf *out)
{
    for (size_t i = 0; i < reader->child_count; i++) {
        const struct connect_type *column = &reader->children[i];
        const struct connect_type *written = connect_type_find_field(writer, column->field);
        const char *problem = NULL;

        if (!written && !column->is_optional && !column->default_json)
            problem = is_reader_newer ? "is new, NOT NULL and has no constant default"
                                      : "was dropped, but is NOT NULL and has no default";
        else if (written && !is_promotable(written, column))
            problem = "changed its type";
        else if (written && written->is_optional && !column->is_optional)
            problem = is_reader_newer ? "became NOT NULL" : "became nullable";
        if (problem)
            buf_printf(out, "%scolumn \"%s\" %s", out->len ? "; " : "", column->field, problem);
    }
}

/* Returns the struct that has the columns of a key or an envelope. */
static const struct connect_type *get_row_type(const struct connect_type *type)
{
    const struct connect_type *after = connect_type_find_field(type, "after");

    return after && connect_type_find_field(type, "op") ? after : type;
}

void avro_describe_violations(const struct connect_type *old_type,
                              const struct connect_type *new_type, const char *rule,
                              struct buf *out)
{
    if (!strstr(rule, "FORWARD"))
        describe_unreadable_columns(get_row_type(old_type), get_row_type(new_type), true, out);
    if (!strstr(rule, "BACKWARD") && !out->len)
        describe_unreadable_columns(get_row_type(new_type), get_row_type(old_type), false, out);
}
