/*
 * The subset of Parquet that pgcdc writes and reads: one data page of version 1 in each column
 * chunk, PLAIN values, levels as RLE runs, and zstd. The numbers are those of parquet.thrift.
 */
#ifndef PGCDC_PARQUET_FORMAT_H
#define PGCDC_PARQUET_FORMAT_H

#include "types/datum.h"

#define PARQUET_MAGIC "PAR1"

enum {
    PARQUET_MAGIC_SIZE = 4,
    PARQUET_DATA_PAGE = 0,
    PARQUET_PLAIN = 0,
    PARQUET_RLE = 3,
    PARQUET_ZSTD = 6
};

/* The field ids of each struct. */
enum {
    FILE_VERSION = 1,
    FILE_SCHEMA,
    FILE_ROW_COUNT,
    FILE_ROW_GROUPS,
    FILE_CREATED_BY = 6,
    FILE_COLUMN_ORDERS
};
enum { ROW_GROUP_COLUMNS = 1, ROW_GROUP_SIZE, ROW_GROUP_ROW_COUNT };
enum { CHUNK_FILE_OFFSET = 2, CHUNK_METADATA };
enum {
    CHUNK_TYPE = 1,
    CHUNK_ENCODINGS,
    CHUNK_PATH,
    CHUNK_CODEC,
    CHUNK_VALUE_COUNT,
    CHUNK_UNCOMPRESSED_SIZE,
    CHUNK_COMPRESSED_SIZE,
    CHUNK_DATA_OFFSET = 9,
    CHUNK_STATISTICS = 12,
};
enum { PAGE_TYPE = 1, PAGE_UNCOMPRESSED_SIZE, PAGE_COMPRESSED_SIZE, PAGE_CRC, PAGE_DATA_HEADER };
enum { PAGE_VALUE_COUNT = 1, PAGE_ENCODING, PAGE_DEFINITION_ENCODING, PAGE_REPETITION_ENCODING };

/* The definition levels of a list, above that of its parent. A null list has the parent's. */
enum { LEVEL_EMPTY_LIST = 1, LEVEL_NULL_ELEMENT, LEVEL_ELEMENT };

/* A field whose values are datums. Every field is optional. */
struct parquet_field {
    const char *name;
    struct datum_type type;               /* unused in a struct or a map */
    const struct parquet_field *children; /* of a struct, whose missing last datums are null */
    size_t child_count;
    bool is_map; /* of strings; its datums are alternately a key and a value */
};

#endif
