/*
 * Deep copy, comparison and hashing of the model's structs, driven by a table of each struct's
 * members. Private to lib/model.
 */
#ifndef PGCDC_MODEL_STRUCT_TYPE_H
#define PGCDC_MODEL_STRUCT_TYPE_H

#include "base/buf.h"

enum struct_member_kind {
    MEMBER_SCALAR,
    MEMBER_TEXT,     /* a string, or NULL */
    MEMBER_EMBEDDED, /* a struct */
    MEMBER_POINTER,  /* to one struct, or NULL */
    MEMBER_ARRAY,    /* a pointer to elements, with a size_t count elsewhere in the struct */
};

struct struct_member {
    enum struct_member_kind kind;
    size_t offset;
    size_t size;                    /* of a scalar */
    const struct struct_type *type; /* of the struct or the elements */
    size_t count_offset;
    bool is_incidental; /* only struct_array_is_identical() compares it */
};

/* A member that is not listed is copied shallowly, and never compared. */
struct struct_type {
    size_t size;
    const struct struct_member *members;
    size_t member_count;
};

/* These describe a member of STRUCT, which the user defines as the struct's type. */
/* clang-format off */
#define SCALAR(name) {MEMBER_SCALAR, offsetof(STRUCT, name), .size = sizeof(((STRUCT *)0)->name)}
#define TEXT(name) {MEMBER_TEXT, .offset = offsetof(STRUCT, name)}
#define EMBEDDED(name, of) {MEMBER_EMBEDDED, offsetof(STRUCT, name), .type = &(of)}
#define POINTER(name, of) {MEMBER_POINTER, offsetof(STRUCT, name), .type = &(of)}
#define ARRAY(name, count, of) \
    {MEMBER_ARRAY, offsetof(STRUCT, name), .type = &(of), .count_offset = offsetof(STRUCT, count)}
#define WIRE_LAYOUT {MEMBER_TEXT, offsetof(STRUCT, wire_layout), .is_incidental = true}
/* Initializes the struct_type of STRUCT from its members. */
#define STRUCT_TYPE(...) \
    {sizeof(STRUCT), (const struct struct_member[]){__VA_ARGS__}, \
     sizeof((const struct struct_member[]){__VA_ARGS__}) / sizeof(struct struct_member)}
/* Initializes the struct_type of array elements that are plain numbers. */
#define NUMBER_TYPE(number) \
    {sizeof(number), &(const struct struct_member){MEMBER_SCALAR, .size = sizeof(number)}, 1}
/* clang-format on */

/* The types that several files of lib/model embed. */
extern const struct struct_type TEXT_LIST_TYPE, COLUMN_TYPE, FIRST_RECORD_TYPE, FILTER_LIST_TYPE,
    BACKFILL_LIST_TYPE;

/* Returns one block for free(): `header_size` zeroed bytes, then deep copies of the `count`
 * structs at `items`. */
void *struct_array_copy(const struct struct_type *type, const void *items, size_t count,
                        size_t header_size);
/* Returns true if the `count` structs are deeply equal, except for incidental members. */
bool struct_array_equals(const struct struct_type *type, const void *a, const void *b,
                         size_t count);
/* Returns true if the `count` structs are deeply equal, including incidental members. */
bool struct_array_is_identical(const struct struct_type *type, const void *a, const void *b,
                               size_t count);
/* Returns a hash that is equal for equal arrays. It reads only the beginning of a long array. */
uint32_t struct_array_hash(const struct struct_type *type, const void *items, size_t count);
/* Returns true if both pointers are NULL, or point to structs that are equal. */
bool struct_pointer_equals(const struct struct_type *type, const void *a, const void *b);

#endif
