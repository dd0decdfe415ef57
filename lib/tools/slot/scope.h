/* Finds the tables that a command applies to, and the publication that a slot reads. */
#ifndef PGCDC_TOOLS_SLOT_SCOPE_H
#define PGCDC_TOOLS_SLOT_SCOPE_H

#include "pg/publication.h"
#include "pg/selection.h"

/* A list of root tables. A zeroed scope is empty. */
struct scope {
    uint32_t *oids;
    const char **names; /* qualified, and quoted as in SQL; they point into `result` */
    size_t count;
    struct db_result *result;
};

enum scope_filter { SCOPE_ANY, SCOPE_PUBLISHED, SCOPE_UNPUBLISHED };

/*
 * Reads the tables that `selection` matches, or all for NULL, filtered by whether `publication` has
 * them. An unlogged table is included only if -t names it, so that publishing it fails. An
 * extension member or a work table of pg_repack is included only if -t names it or it is published.
 */
bool scope_read(struct db *db, struct selection *selection, enum scope_filter filter,
                const char *publication, struct scope *scope, struct error *err);
void scope_release(struct scope *scope);

/* Returns the OIDs of the tables. Borrowed. */
static inline struct table_oids scope_get_oids(const struct scope *scope)
{
    return (struct table_oids){scope->oids, scope->count};
}

/* Appends the first ten table names, separated by commas, and the count of the others. */
void scope_add_names(struct buf *out, const struct scope *scope);
/* Runs `sql` with the table OIDs as $1, and with two texts, which may be NULL, as $2 and $3. */
struct db_result *scope_run_query(struct db *db, const char *sql, const struct scope *scope,
                                  const char *second_arg, const char *third_arg, struct error *err);

/*
 * Returns the name of the publication of `slot`: `explicit_name` unless it is NULL; else the
 * publication that pgcdc created for the slot; else the slot's name. The caller frees it. Returns
 * NULL on failure.
 */
char *scope_find_publication(struct db *db, const char *slot, const char *explicit_name,
                             struct error *err);
/* Appends the quoted names of the slots that may read `publication`, separated by commas. */
bool scope_add_reader_slots(struct db *db, const char *publication, struct buf *out,
                            struct error *err);

#endif
