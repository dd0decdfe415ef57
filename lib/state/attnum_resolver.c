/*
 * Aligns the received columns with the attnums that the table may have had, by dynamic programming
 * over both sequences, since columns keep their order.
 */
#include "state/attnum_resolver.h"

#include <stdlib.h>

/* An attnum that the table may have had at the time of the change. */
struct attnum_candidate {
    int attnum;
    const struct column *stored;          /* NULL if it was added after the stored schema */
    const struct catalog_column *current; /* NULL if it is dropped in the catalog */
};

struct attnum_resolver {
    const struct table_schema *stored; /* may be NULL */
    const struct table_schema *received;
    const struct table_catalog *catalog;
    struct attnum_candidate *candidates; /* in ascending order */
    size_t candidate_count;
    bool *is_name_known; /* for each received column: some candidate had or has its name */
    /* [candidate][column]: the number of alignments of the suffixes from there, capped at 2 */
    unsigned char *alignment_counts;
};

static void collect_candidates(struct attnum_resolver *resolver)
{
    const struct table_schema *stored = resolver->stored;
    const struct table_catalog *catalog = resolver->catalog;
    size_t stored_count = stored ? stored->column_count : 0;
    int stored_width = stored && stored->width > 0 ? stored->width : 0;
    struct attnum_candidate *candidates =
        mem_alloc_zeroed(stored_count + TABLE_MAX_COLUMNS, sizeof *candidates);
    size_t count = 0;

    for (size_t i = 0; i < stored_count; i++) {
        const struct column *column = &stored->columns[i];

        candidates[count++] = (struct attnum_candidate){
            column->number, column, table_catalog_find_column(catalog, column->number)};
    }
    for (int attnum = stored_width; attnum < catalog->width && attnum < TABLE_MAX_COLUMNS;) {
        const struct catalog_column *current = table_catalog_find_column(catalog, ++attnum);

        if (current || table_catalog_find_dropped(catalog, attnum))
            candidates[count++] = (struct attnum_candidate){attnum, NULL, current};
    }
    resolver->candidates = candidates;
    resolver->candidate_count = count;
}

/* Returns true if the name and type of a received column are plausible for `candidate`. */
static bool has_matching_name_and_type(const struct attnum_resolver *resolver,
                                       const struct attnum_candidate *candidate,
                                       size_t column_index)
{
    const struct column *column = &resolver->received->columns[column_index];
    const struct column *stored = candidate->stored;
    const struct catalog_column *current = candidate->current;

    if (!stored && !current)
        return true;
    return (!resolver->is_name_known[column_index] ||
            (current && nullable_text_equals(current->name, column->name)) ||
            (stored && strcmp(stored->name, column->name) == 0)) &&
           ((current && nullable_text_equals(current->type, column->type)) ||
            (stored && strcmp(stored->type, column->type) == 0));
}

/* Returns the row of `alignment_counts` for a candidate; it is indexed by received column. */
static unsigned char *get_count_row(const struct attnum_resolver *resolver, size_t candidate_index)
{
    return &resolver->alignment_counts[candidate_index * (resolver->received->column_count + 1)];
}

/*
 * Fills `alignment_counts`, and returns the total, capped at 2. A column that the catalog has as
 * dropped may have been dropped before the change. One that the stored schema lacks may have been
 * added after the change, but then so were all later ones.
 */
static unsigned count_alignments(struct attnum_resolver *resolver, bool compares_names)
{
    size_t column_count = resolver->received->column_count;
    unsigned char *last_row = get_count_row(resolver, resolver->candidate_count);

    memset(last_row, 0, column_count);
    last_row[column_count] = 1;
    for (size_t i = resolver->candidate_count; i-- > 0;) {
        const struct attnum_candidate *candidate = &resolver->candidates[i];
        const unsigned char *next_row = get_count_row(resolver, i + 1);
        unsigned char *row = get_count_row(resolver, i);

        row[column_count] = candidate->stored && candidate->current ? 0 : next_row[column_count];
        for (size_t column = 0; column < column_count; column++) {
            unsigned sum = candidate->current ? 0 : next_row[column];

            if (next_row[column + 1] &&
                (!compares_names || has_matching_name_and_type(resolver, candidate, column)))
                sum += next_row[column + 1];
            row[column] = sum > 2 ? 2 : (unsigned char)sum;
        }
    }
    return get_count_row(resolver, 0)[0];
}

/*
 * Returns true if the received transaction has a later xid than the one that dropped `attnum`. It
 * then probably saw another column of the same name.
 */
static bool is_after_drop(const struct attnum_resolver *resolver, int attnum)
{
    const struct dropped_column *dropped = table_catalog_find_dropped(resolver->catalog, attnum);

    return dropped && (int32_t)(resolver->received->transaction.xid - dropped->xid) > 0;
}

bool attnum_resolve_columns(const struct table_schema *stored, const struct table_schema *received,
                            const struct table_catalog *catalog, int *attnums)
{
    size_t column_count = received->column_count;
    struct attnum_resolver resolver = {
        .stored = stored,
        .received = received,
        .catalog = table_catalog_get_or_empty(catalog),
        .is_name_known = mem_alloc_zeroed(column_count, sizeof(bool)),
    };

    collect_candidates(&resolver);
    resolver.alignment_counts = mem_alloc_zeroed(resolver.candidate_count + 1, column_count + 1);
    for (size_t i = 0; i < column_count; i++)
        resolver.is_name_known[i] =
            table_catalog_find_column_by_name(catalog, received->columns[i].name) ||
            (stored && table_schema_find_column(stored, received->columns[i].name_span) >= 0);

    /* Names and types can change, so they are used only where the order alone is ambiguous. */
    bool compares_names = count_alignments(&resolver, false) > 1;
    bool is_unique = count_alignments(&resolver, compares_names) == 1;

    for (size_t i = 0, column = 0; is_unique && column < column_count; i++) {
        const struct attnum_candidate *candidate = &resolver.candidates[i];
        bool was_dropped = !candidate->current && get_count_row(&resolver, i + 1)[column];

        is_unique = !compares_names || was_dropped == is_after_drop(&resolver, candidate->attnum);
        if (!was_dropped)
            attnums[column++] = candidate->attnum;
    }
    free(resolver.candidates);
    free(resolver.alignment_counts);
    free(resolver.is_name_known);
    return is_unique;
}
