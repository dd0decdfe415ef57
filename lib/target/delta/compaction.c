/* Size-tiered compaction: a row is rewritten once for each tier, and a tier holds few files. */
#include "target/delta/compaction.h"

enum { FILES_PER_TIER = 8, FIRST_TIER_SIZE = 64 * 1024, LAST_TIER_SIZE = 4 * 1024 * 1024 };

/* Returns true if the size of `file` is in the tier that ends at `limit`. A file that compresses
 * very well can be small although it is full, and is in none. */
static bool is_in_tier(const struct data_file *file, uint64_t limit)
{
    return !file->is_full && file->size < limit &&
           (limit == FIRST_TIER_SIZE || file->size >= limit / FILES_PER_TIER);
}

static bool compact_tier(struct data_directory *directory, struct table_version *version,
                         uint64_t limit, struct error *err)
{
    struct data_file_list files = {0};
    struct data_writer writer = {directory, version, .output = &files};
    struct parquet_scan scan = {version->columns, version->column_count, data_writer_add_row,
                                .context = &writer};
    bool ok = true;

    for (size_t i = 0; ok && i < version->files.count; i++) {
        struct data_file *file = version->files.items[i];

        if (is_in_tier(file, limit))
            ok = data_directory_scan_file(directory, file, &scan, err);
        else
            data_file_list_append(&files, data_file_ref(file));
    }
    ok = ok && data_writer_finish_file(&writer, err);
    data_writer_release(&writer);
    data_file_list_replace(&version->files, &files);
    return ok;
}

bool delta_compact_files(struct data_directory *directory, struct table_version *version,
                         struct error *err)
{
    for (uint64_t limit = FIRST_TIER_SIZE; limit <= LAST_TIER_SIZE; limit *= FILES_PER_TIER) {
        size_t count = 0;

        for (size_t i = 0; i < version->files.count; i++)
            count += is_in_tier(version->files.items[i], limit);
        if (count >= FILES_PER_TIER && !compact_tier(directory, version, limit, err))
            return false;
    }
    return true;
}
