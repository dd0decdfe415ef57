/* Renders the DDL templates of object_kind.c. */
#include "tools/schema/object.h"

#include "base/identifier.h"
#include "base/invariant.h"

static void add_identifier_prefix(struct buf *sql, const char *text, const char *delimiters)
{
    buf_add(sql, text, (size_t)(identifier_find_delimiter(text, delimiters) - text));
}

static void add_probe_definition(struct buf *sql, const struct schema_object *object)
{
    const char *name = strstr(object->definition, object->parent_name);

    buf_add(sql, object->definition,
            name ? (size_t)(name - object->definition) : strlen(object->definition));
    if (name)
        buf_printf(sql, PROBE_NAME "%s", name + strlen(object->parent_name));
}

static void add_key_using_index(struct buf *sql, const struct schema_object *object)
{
    /* DEFERRABLE and INITIALLY follow the last column list. */
    const char *attributes = strrchr(object->definition, ')');

    buf_printf(sql, "%s USING INDEX %s%s", object->is_primary_key ? "PRIMARY KEY" : "UNIQUE",
               object->name, attributes ? attributes + 1 : "");
}

static void add_placeholder(struct buf *sql, const struct schema_object *object, char letter,
                            bool is_concurrent)
{
    switch (letter) {
    case 'P':
        buf_add_text(sql, object->parent_name);
        break;
    case 'S':
        add_identifier_prefix(sql, object->parent_name, ".");
        break;
    case 'T':
        buf_add_text(sql, identifier_find_delimiter(object->parent_name, ".") + 1);
        break;
    case 'N':
        buf_add_text(sql, object->name);
        break;
    case 'F':
        add_identifier_prefix(sql, object->name, "(");
        break;
    case 'D':
        buf_add_text(sql, object->definition);
        break;
    case 'A':
        buf_add_text(sql, strstr(object->definition, "AS\n"));
        break;
    case 'X':
        buf_add_text(sql, object->detail);
        break;
    case 'R':
        add_probe_definition(sql, object);
        break;
    case 'G':
        buf_add_text(sql, object->name + strlen(object->detail) + 1);
        break;
    case 'K':
        add_key_using_index(sql, object);
        break;
    case 'V':
        buf_add_text(sql, object->is_invalid ? " NOT VALID" : "");
        break;
    case 'C':
        buf_add_text(sql, is_concurrent ? "CONCURRENTLY " : "");
        break;
    default:
        /* The templates of probes contain calls of format(). */
        ASSERT(letter == 'I' || letter == 'L');
        buf_printf(sql, "%%%c", letter);
    }
}

char *schema_object_render(const struct schema_object *object, const char *template,
                           bool is_concurrent)
{
    struct buf sql = {0};

    for (const char *next = template; *next; next++) {
        if (*next == '%')
            add_placeholder(&sql, object, *++next, is_concurrent);
        else
            buf_add_char(&sql, *next);
    }
    return buf_detach(&sql);
}

char *schema_object_describe(const struct schema_object *object)
{
    if (object->kind_id == KIND_DUMPED || object->kind_id == KIND_EVENT_TRIGGER)
        return mem_copy_text(object->name);
    return mem_format("%s%s%s%s%s", object->kind->name, *object->name ? " " : "", object->name,
                      *object->parent_name ? " of " : "", object->parent_name);
}

const struct schema_object *schema_object_get_root_table(const struct schema_object *object)
{
    while (object->parent)
        object = object->parent;
    return object->kind_id == KIND_TABLE ? object : NULL;
}
