/* Allocates and frees the records of the schema topic. schema_record_json.c serializes them. */
#include "kafka/schema_record.h"

#include <stdlib.h>

struct schema_record *schema_record_new(enum schema_record_kind kind, const char *entry_id)
{
    struct schema_record *record = mem_alloc_zeroed(1, sizeof *record);

    record->kind = kind;
    record->entry_id = mem_copy_text(entry_id);
    return record;
}

void snapshot_start_release(struct snapshot_start *start)
{
    free(start->sequence_numbers);
    free(start->cluster_id);
    free(start->offsets);
    *start = (struct snapshot_start){0};
}

void schema_record_free(struct schema_record *record)
{
    if (!record)
        return;
    free(record->entry_id);
    free(record->topic);
    table_schema_unref(record->schema);
    free(record->source);
    free(record->format_name);
    free(record->table_label);
    event_free(record->snapshot_end);
    snapshot_start_release(&record->snapshot_start);
    free(record->truncate_line);
    free(record->truncated_partition);
    free(record->populated);
    free(record);
}
