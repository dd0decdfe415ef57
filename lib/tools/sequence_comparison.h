/* Compares the sequences of a source with those of its target, and advances the target's. */
#ifndef PGCDC_TOOLS_SEQUENCE_COMPARISON_H
#define PGCDC_TOOLS_SEQUENCE_COMPARISON_H

#include "apply/name_mapping.h"
#include "base/map.h"
#include "pg/catalog.h"

/* A sequence on one server. */
struct sequence_state {
    const char *name; /* qualified, and quoted as in SQL; NULL if the sequence does not exist */
    bool is_readable;
    bool is_writable;
    int64_t last_value;
    bool is_called;
    int64_t min_value;
    int64_t max_value;
};

struct sequence_pair {
    struct sequence_state source;
    struct sequence_state target;
    bool is_descending;
    bool is_cyclic;
};

/* Starts zeroed. The names are borrowed from the two results. */
struct sequence_comparison {
    struct sequence_pair *pairs;
    size_t count;
    struct db_result *source_list;
    struct db_result *target_list;
};

/* The sequences to compare. A NULL member restricts or renames nothing. */
struct sequence_scope {
    const struct selection *selection;     /* matches the owning table, or else the sequence */
    const struct catalog_snapshot *tables; /* must contain the owning table */
    const struct name_mapping *mapping;
    /* Pairs by oid instead of by name: from a source sequence's oid to a uint32_t of the target. */
    const struct map *target_oids;
};

/* Replaces `comparison` with the sequences in `scope`, and reads their values. */
bool sequence_comparison_read(struct sequence_comparison *comparison, struct db *source,
                              struct db *target, const struct sequence_scope *scope,
                              struct error *err);
/* Sets each sequence that is behind to the source's value. This is not transactional. */
bool sequence_comparison_advance_target(const struct sequence_comparison *comparison,
                                        struct db *target, struct error *err);
/* Frees the contents of `comparison`, and zeroes it. */
void sequence_comparison_release(struct sequence_comparison *comparison);

/* Returns true if the target's sequence would return a value that the source's has returned. */
bool sequence_pair_is_behind(const struct sequence_pair *pair);
/* Returns why the values of `pair` cannot be compared, completing "sequence S ...", or NULL. */
const char *sequence_pair_get_problem(const struct sequence_pair *pair);

#endif
