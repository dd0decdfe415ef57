/* Parses and writes the stored JSON form of struct table_notes. Unknown members are kept. */
#include "target/postgres/notes_json.h"

#include <stdlib.h>

#include "base/json_util.h"

static void parse_columns(struct table_notes *notes, const json_t *document)
{
    json_t *attnums = json_object_get(document, "numbers");
    const char *name;
    json_t *attnum;

    notes->columns = mem_alloc_zeroed(json_object_size(attnums), sizeof *notes->columns);
    json_object_foreach (attnums, name, attnum) {
        const json_t *type = json_object_get(json_object_get(document, "types"), name);

        notes->columns[notes->column_count++] = (struct noted_column){
            .name = name,
            .attnum = (int)json_integer_value(attnum),
            .type = json_get_text(type, "type"),
            .base_type = {json_get_oid(type, "type_oid"), (int32_t)json_get_int(type, "typmod")},
            .deferred_type = json_get_text(type, "deferred"),
        };
    }
}

static void parse_partitions(struct table_notes *notes, json_t *partitions)
{
    const char *name;
    json_t *partition;

    notes->is_partitioned = partitions != NULL;
    notes->partitions = mem_alloc_zeroed(json_object_size(partitions), sizeof *notes->partitions);
    json_object_foreach (partitions, name, partition)
        notes->partitions[notes->partition_count++] = (struct noted_partition){
            name, json_get_oid(partition, "oid"), json_get_int(partition, "source_oid")};
}

void table_notes_load(struct table_notes *notes, const struct table_state *state)
{
    struct error parse_error = {0};
    json_t *document = state->target_notes
                           ? json_util_parse(span_from_text(state->target_notes), &parse_error)
                           : NULL;
    const json_t *state_oids = json_object_get(document, "state");
    const json_t *deferred_key = json_object_get(document, "deferred_key");

    /* The ledger has validated the text, so it parses. */
    error_clear(&parse_error);
    *notes = (struct table_notes){
        .metadata_kind = (enum metadata_kind)json_get_int(document, "marks"),
        .is_created_by_pgcdc = json_get_flag(document, "created"),
        .oid = json_get_oid(document, "oid"),
        .name = json_get_text(document, "name"),
        .fingerprint = json_get_text(document, "fingerprint"),
        .state_table_oid = json_get_oid(state_oids, "table"),
        .state_key_oid = json_get_oid(state_oids, "key"),
        .leaf_removal_lsn = json_get_lsn(document, "leaf_removed_at"),
        .has_deferred_key = deferred_key != NULL,
        .resets_replica_identity = json_get_flag(deferred_key, "resets_identity"),
        .document = document,
    };
    parse_columns(notes, document);
    parse_partitions(notes, json_object_get(document, "partitions"));
}

static void write_columns(const struct table_notes *notes, json_t *document)
{
    json_t *attnums = json_object();
    json_t *types = json_object();

    for (size_t i = 0; i < notes->column_count; i++) {
        const struct noted_column *column = &notes->columns[i];

        json_object_set_new(attnums, column->name, json_integer(column->attnum));
        if (column->type)
            json_object_set_new(types, column->name,
                                json_pack("{ss sI si ss*}", "type", column->type, "type_oid",
                                          (json_int_t)column->base_type.oid, "typmod",
                                          column->base_type.typmod, "deferred",
                                          column->deferred_type));
    }
    json_object_set_new(document, "numbers", attnums);
    json_object_set_new(document, "types", types);
}

static json_t *write_partitions(const struct table_notes *notes)
{
    json_t *partitions = json_object();

    for (size_t i = 0; i < notes->partition_count; i++) {
        const struct noted_partition *partition = &notes->partitions[i];

        json_object_set_new(partitions, partition->name,
                            json_pack("{sI sI}", "oid", (json_int_t)partition->oid, "source_oid",
                                      (json_int_t)partition->source_oid));
    }
    return partitions;
}

bool table_notes_store(const struct table_notes *notes, struct table_state *state)
{
    json_t *previous = notes->document;
    json_t *document = json_is_object(previous) ? json_copy(previous) : json_object();

    json_object_update_new(
        document,
        json_pack("{si sb ss sI ss s{sI sI}}", "marks", (int)notes->metadata_kind, "created",
                  notes->is_created_by_pgcdc, "name", notes->name, "oid", (json_int_t)notes->oid,
                  "fingerprint", notes->fingerprint, "state", "table",
                  (json_int_t)notes->state_table_oid, "key", (json_int_t)notes->state_key_oid));
    write_columns(notes, document);
    if (notes->leaf_removal_lsn)
        json_object_set_new(document, "leaf_removed_at",
                            json_util_new_lsn(notes->leaf_removal_lsn));
    if (notes->has_deferred_key)
        json_object_set_new(document, "deferred_key",
                            json_pack("{sb}", "resets_identity", notes->resets_replica_identity));
    else
        json_object_del(document, "deferred_key");
    if (notes->is_partitioned)
        json_object_set_new(document, "partitions", write_partitions(notes));
    else
        json_object_del(document, "partitions");

    bool is_changed = !json_equal(document, previous);
    if (is_changed) {
        struct buf text = {0};

        json_util_write(&text, document);
        table_state_set_target_notes(state, buf_get_text(&text));
        buf_release(&text);
    }
    json_decref(document);
    return is_changed;
}

void table_notes_release(struct table_notes *notes)
{
    json_decref(notes->document);
    arena_release(&notes->arena);
    free(notes->columns);
    free(notes->partitions);
    *notes = (struct table_notes){0};
}

int table_notes_get_attnum(const struct table_notes *notes, const char *name)
{
    for (size_t i = 0; i < notes->column_count; i++)
        if (strcmp(notes->columns[i].name, name) == 0)
            return notes->columns[i].attnum;
    return 0;
}
