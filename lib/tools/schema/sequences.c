/* Selects the sequences that pgcdc-schema advances. */
#include "tools/schema/sequences.h"

#include "tools/sequence_comparison.h"

/* Removes the pairs whose target this role cannot set to the source's value. */
static void remove_unsettable_pairs(struct sequence_comparison *sequences)
{
    size_t kept_count = 0;

    for (size_t i = 0; i < sequences->count; i++) {
        struct sequence_pair pair = sequences->pairs[i];

        if (pair.target.is_writable && pair.source.last_value >= pair.target.min_value &&
            pair.source.last_value <= pair.target.max_value)
            sequences->pairs[kept_count++] = pair;
    }
    sequences->count = kept_count;
}

bool schema_advance_sequences(const struct schema_comparison *comparison, struct error *err)
{
    struct sequence_comparison sequences = {0};
    struct map target_oids = {0};

    for (size_t i = 0; i < comparison->source.objects.count; i++) {
        const struct schema_object *object = comparison->source.objects.items[i];

        if ((object->kind_id == KIND_SEQUENCE || object->kind_id == KIND_IDENTITY) &&
            !object->is_excluded && object->counterpart)
            *map_put(&target_oids, MAP_KEY(object->address.oid)) =
                &object->counterpart->address.oid;
    }

    bool ok = sequence_comparison_read(&sequences, comparison->source_db, comparison->target_db,
                                       &(struct sequence_scope){.target_oids = &target_oids}, err);

    remove_unsettable_pairs(&sequences);
    ok = ok && sequence_comparison_advance_target(&sequences, comparison->target_db, err);
    sequence_comparison_release(&sequences);
    map_release(&target_oids);
    return ok;
}
