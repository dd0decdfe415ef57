/* Caches what the catalog says about column types, by type OID and typmod. Private to lib/pg. */
#ifndef PGCDC_PG_TYPE_CACHE_H
#define PGCDC_PG_TYPE_CACHE_H

#include "model/table_schema.h"
#include "pg/db.h"

/* One type with one typmod. The members are those of struct column and struct catalog_column. */
struct cached_type {
    const char *name;
    const char *base;
    uint32_t base_oid;
    int32_t base_typmod;
    const struct enum_type *enum_type;
    const struct user_type *user_types;
    size_t user_type_count;
    const char *fields;
    const struct label_stamp *label_stamps;
    size_t label_stamp_count;
};

struct type_cache;

/* Returns an empty cache. */
struct type_cache *type_cache_new(void);
/* Frees `cache`, which may be NULL. */
void type_cache_free(struct type_cache *cache);

/* Adds a type to those that the next type_cache_load() reads, whether or not it is cached. */
void type_cache_request(struct type_cache *cache, uint32_t oid, int32_t typmod);
/* Reads the requested types in one query. A type that no longer exists keeps its cached entry. */
bool type_cache_load(struct type_cache *cache, struct db *db, struct error *err);
/* Returns the cached type, which is valid until it is loaded again; or NULL. */
const struct cached_type *type_cache_find(const struct type_cache *cache, uint32_t oid,
                                          int32_t typmod);

#endif
