/*
 * Readers find a column in a file by its name, and read a missing one as null. Delta's column
 * mapping would spare the other rewrites, but deltalake's default reader refuses it.
 */
#include "target/delta/migration.h"

#include <stdlib.h>
#include <strings.h>

#include "apply/datum_codec.h"
#include "apply/datum_plan.h"

struct table_rewrite {
    struct datum_plan plan;
    const struct table_version *old_version;
    struct table_version new_version;
    struct datum *old_row;
    struct buf row;
    struct data_writer writer;
};

/* Gives the new version the planned columns, and a copy of `key`. */
static void define_new_version(struct table_rewrite *rewrite, const char *owner, const size_t *key,
                               size_t key_count)
{
    struct table_version draft = {
        mem_copy_text(owner), .key = mem_alloc_zeroed(key_count, sizeof *key),
        .key_count = key_count, .is_staged = rewrite->old_version->is_staged};

    for (size_t i = 0; i < key_count; i++)
        draft.key[i] = key[i];
    for (size_t i = 0; i < rewrite->plan.count; i++)
        table_version_add_column(&draft, rewrite->plan.columns[i].name,
                                 rewrite->plan.columns[i].type);
    rewrite->new_version = draft;
}

static void release_rewrite(struct table_rewrite *rewrite)
{
    datum_plan_release(&rewrite->plan);
    table_version_release(&rewrite->new_version);
    data_writer_release(&rewrite->writer);
    buf_release(&rewrite->row);
    free(rewrite->old_row);
}

static bool needs_new_files(const struct table_rewrite *rewrite)
{
    const struct parquet_field *old_columns = rewrite->old_version->columns;
    size_t kept_count = 0;

    for (size_t i = 0; i < rewrite->plan.count; i++) {
        const struct planned_datum_column *column = &rewrite->plan.columns[i];

        if (column->fill.len)
            return true;
        kept_count += column->old_index >= 0 &&
                      strcmp(old_columns[column->old_index].name, column->name) == 0 &&
                      datum_type_equals(old_columns[column->old_index].type, column->type);
    }
    return kept_count < rewrite->old_version->column_count;
}

static bool rewrite_row(void *context, struct span old_row, struct error *err)
{
    struct table_rewrite *rewrite = context;

    for (size_t i = 0; i < rewrite->old_version->column_count; i++)
        rewrite->old_row[i] = datum_consume(&old_row);
    rewrite->row.len = 0;
    for (size_t i = 0; i < rewrite->plan.count; i++) {
        const struct planned_datum_column *column = &rewrite->plan.columns[i];

        if (column->old_index >= 0)
            datum_convert(rewrite->old_version->columns[column->old_index].type, column->type,
                          rewrite->old_row[column->old_index], &rewrite->row);
        else if (column->fill.len)
            buf_add_span(&rewrite->row, buf_get_span(&column->fill));
        else
            datum_add_null(&rewrite->row);
    }
    return data_writer_add_row(&rewrite->writer, buf_get_span(&rewrite->row), err);
}

/* Makes the new version the working version of `table`, with the rows of `old_table`. */
static bool run_rewrite(struct table_rewrite *rewrite, struct delta_table *old_table,
                        struct delta_table *table, struct error *err)
{
    if (!delta_table_flush(old_table, err) || !delta_table_flush(table, err))
        return false;

    const struct table_version *old_version = &old_table->working;
    struct parquet_scan scan = {old_version->columns, old_version->column_count, rewrite_row,
                                .context = rewrite};
    struct data_file_list *files = &rewrite->new_version.files;
    bool keeps_files = old_table == table && !needs_new_files(rewrite);

    rewrite->writer = (struct data_writer){&table->data, &rewrite->new_version, .output = files};
    rewrite->old_row = mem_alloc_zeroed(old_version->column_count, sizeof *rewrite->old_row);
    for (size_t i = 0; i < old_version->files.count; i++) {
        if (keeps_files)
            data_file_list_append(files, data_file_ref(old_version->files.items[i]));
        else if (!data_directory_scan_file(&old_table->data, old_version->files.items[i], &scan,
                                           err) ||
                 !data_writer_finish_file(&rewrite->writer, err))
            return false;
    }
    data_file_list_sort(files);
    table_version_release(&table->working);
    table->working = table_version_copy(&rewrite->new_version);
    return true;
}

bool delta_widen_column(struct delta_table *table, size_t index, struct error *err)
{
    const struct table_version *version = &table->working;
    struct table_rewrite rewrite = {.old_version = version};

    for (size_t i = 0; i < version->column_count; i++)
        datum_plan_append(&rewrite.plan, version->columns[i].name,
                          i == index ? (struct datum_type){0} : version->columns[i].type, (int)i);
    define_new_version(&rewrite, version->owner, version->key, version->key_count);

    bool ok = run_rewrite(&rewrite, table, table, err);
    release_rewrite(&rewrite);
    return ok;
}

static bool check_column_names(const struct table_schema *schema, struct error *err)
{
    if (!schema->column_count) {
        error_set(err, STATUS_PERMANENT, "table %s has no columns, which Delta Lake needs",
                  schema->label);
        return error_hint(err, "Leave it out with -T.");
    }
    for (size_t i = 0; i < schema->column_count; i++) {
        for (size_t k = 0; k < i; k++) {
            if (strcasecmp(schema->columns[i].name, schema->columns[k].name) != 0)
                continue;
            error_set(
                err, STATUS_PERMANENT,
                "table %s has two columns named \"%s\" but for case, which Delta Lake ignores",
                schema->label, schema->columns[i].name);
            return error_hint(err, "Rename one on the source, or drop it with pgcdc-filter.");
        }
    }
    return true;
}

static void plan_migration(struct table_rewrite *rewrite, const struct delta_migration *migration)
{
    const struct table_version *old_version = rewrite->old_version;
    struct existing_column *existing =
        mem_alloc_zeroed(old_version->column_count, sizeof *existing);
    struct datum_plan_request request = {
        migration->target_table,   migration->schema,     migration->transition, existing,
        old_version->column_count, datum_type_for_column, datum_encode};

    for (size_t i = 0; i < old_version->column_count; i++)
        existing[i] =
            (struct existing_column){old_version->columns[i].name, old_version->columns[i].type};
    datum_plan_init(&rewrite->plan, &request);
    define_new_version(rewrite, migration->owner, migration->schema->key,
                       migration->schema->key_count);
    free(existing);
}

static bool apply_migration(struct table_rewrite *rewrite, struct delta_table *old_table,
                            struct delta_table *table, struct error *err)
{
    if (old_table == table &&
        table_version_has_same_metadata(&table->working, &rewrite->new_version) &&
        table_version_has_same_key(&table->working, &rewrite->new_version) &&
        !needs_new_files(rewrite))
        return true;
    if (!run_rewrite(rewrite, old_table, table, err))
        return false;
    if (old_table != table) {
        data_file_list_release(&old_table->working.files);
        free(old_table->working.owner);
        old_table->working.owner = NULL;
        old_table->working.is_staged = false;
    }
    return true;
}

bool delta_migrate_table(const struct delta_migration *migration, struct error *err)
{
    struct table_rewrite rewrite = {.old_version = &migration->old_table->working};

    if (!check_column_names(migration->schema, err) ||
        (migration->transition->is_replacing && !delta_table_clear(migration->old_table, err)))
        return false;
    plan_migration(&rewrite, migration);
    migration->target_table->resync_reason = rewrite.plan.resync_reason;

    bool ok = rewrite.plan.resync_reason ||
              apply_migration(&rewrite, migration->old_table, migration->table, err);
    release_rewrite(&rewrite);
    return ok;
}
