/* Walks structs by their member tables. */
#include "model/struct_type.h"

#include "base/map.h"

enum { MAX_HASHED_ELEMENTS = 64 };

static const void *load_pointer(const char *object, const struct struct_member *member)
{
    const void *pointer;

    memcpy(&pointer, object + member->offset, sizeof pointer);
    return pointer;
}

/* The structs that a member contains or points to. */
struct nested_structs {
    const void *items;
    size_t count;
};

static struct nested_structs get_nested_structs(const char *object,
                                                const struct struct_member *member)
{
    if (member->kind == MEMBER_EMBEDDED)
        return (struct nested_structs){object + member->offset, 1};

    struct nested_structs nested = {load_pointer(object, member), 0};

    if (member->kind == MEMBER_ARRAY)
        memcpy(&nested.count, object + member->count_offset, sizeof nested.count);
    else
        nested.count = nested.items != NULL;
    return nested;
}

/* Lays out a copy in one block. With a NULL `block` it only adds up the size. */
struct block_builder {
    char *block;
    size_t size;
};

static char *append_bytes(struct block_builder *builder, const void *bytes, size_t size,
                          size_t alignment)
{
    size_t offset = (builder->size + alignment - 1) / alignment * alignment;

    builder->size = offset + size;
    return builder->block && size ? memcpy(builder->block + offset, bytes, size) : NULL;
}

static char *append_array(struct block_builder *builder, const struct struct_type *type,
                          const char *items, size_t count);

/* Appends what `object` points to, and redirects the pointers of `copy`, which may be NULL. */
static void append_referents(struct block_builder *builder, const struct struct_type *type,
                             const char *object, char *copy)
{
    for (size_t i = 0; i < type->member_count; i++) {
        const struct struct_member *member = &type->members[i];
        char *referent;

        if (member->kind == MEMBER_SCALAR)
            continue;
        if (member->kind == MEMBER_EMBEDDED) {
            append_referents(builder, member->type, object + member->offset,
                             copy ? copy + member->offset : NULL);
            continue;
        }
        if (member->kind == MEMBER_TEXT) {
            const char *text = load_pointer(object, member);

            referent = text ? append_bytes(builder, text, strlen(text) + 1, 1) : NULL;
        } else {
            struct nested_structs nested = get_nested_structs(object, member);

            referent = append_array(builder, member->type, nested.items, nested.count);
        }
        if (copy)
            memcpy(copy + member->offset, &referent, sizeof referent);
    }
}

static char *append_array(struct block_builder *builder, const struct struct_type *type,
                          const char *items, size_t count)
{
    if (!count)
        return NULL;

    char *copies = append_bytes(builder, items, count * type->size, sizeof(int64_t));

    for (size_t offset = 0; offset < count * type->size; offset += type->size)
        append_referents(builder, type, items + offset, copies ? copies + offset : NULL);
    return copies;
}

void *struct_array_copy(const struct struct_type *type, const void *items, size_t count,
                        size_t header_size)
{
    struct block_builder builder = {NULL, header_size};

    append_array(&builder, type, items, count);
    builder = (struct block_builder){mem_alloc_zeroed(1, builder.size), header_size};
    append_array(&builder, type, items, count);
    return builder.block;
}

static bool compare_arrays(const struct struct_type *type, const char *a, const char *b,
                           size_t count, bool includes_incidental);

static bool compare_members(const struct struct_member *member, const char *a, const char *b,
                            bool includes_incidental)
{
    if (member->kind == MEMBER_SCALAR)
        return memcmp(a + member->offset, b + member->offset, member->size) == 0;
    if (member->kind == MEMBER_TEXT) {
        const char *left = load_pointer(a, member);
        const char *right = load_pointer(b, member);

        return left == right || (left && right && strcmp(left, right) == 0);
    }

    struct nested_structs left = get_nested_structs(a, member);
    struct nested_structs right = get_nested_structs(b, member);

    return left.count == right.count &&
           compare_arrays(member->type, left.items, right.items, left.count, includes_incidental);
}

/* Returns true if the arrays are equal. */
static bool compare_arrays(const struct struct_type *type, const char *a, const char *b,
                           size_t count, bool includes_incidental)
{
    for (size_t offset = 0; a != b && offset < count * type->size; offset += type->size)
        for (size_t i = 0; i < type->member_count; i++)
            if ((includes_incidental || !type->members[i].is_incidental) &&
                !compare_members(&type->members[i], a + offset, b + offset, includes_incidental))
                return false;
    return true;
}

bool struct_array_equals(const struct struct_type *type, const void *a, const void *b, size_t count)
{
    return compare_arrays(type, a, b, count, false);
}

bool struct_array_is_identical(const struct struct_type *type, const void *a, const void *b,
                               size_t count)
{
    return compare_arrays(type, a, b, count, true);
}

bool struct_pointer_equals(const struct struct_type *type, const void *a, const void *b)
{
    return a == b || (a && b && struct_array_equals(type, a, b, 1));
}

static uint32_t hash_member(const struct struct_member *member, const char *object)
{
    if (member->kind == MEMBER_SCALAR)
        return map_hash((struct span){object + member->offset, member->size});
    if (member->kind == MEMBER_TEXT) {
        const char *text = load_pointer(object, member);

        return text ? map_hash(span_from_text(text)) : 0;
    }

    struct nested_structs nested = get_nested_structs(object, member);

    return struct_array_hash(member->type, nested.items, nested.count);
}

uint32_t struct_array_hash(const struct struct_type *type, const void *items, size_t count)
{
    uint32_t hash = (uint32_t)count;

    for (size_t index = 0; index < count && index < MAX_HASHED_ELEMENTS; index++)
        for (size_t i = 0; i < type->member_count; i++)
            if (!type->members[i].is_incidental)
                hash = hash * 31 +
                       hash_member(&type->members[i], (const char *)items + index * type->size);
    return hash;
}
