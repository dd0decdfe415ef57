/* A record is its size, then the identity and the column hashes, each with a NUL. */
#include "tools/verify/row_sorter.h"

#include <stdlib.h>

#include "base/arena.h"
#include "base/units.h"
#include "base/wait.h"

enum { RUN_BYTES = 8 * MIB, READ_AHEAD_BYTES = 16 * KIB };

/* A range of records in a spool, and a reader's position in it. */
struct sorted_run {
    uint64_t offset;
    uint64_t end;
    struct spool_view view;
    struct span record; /* the current one, without its size */
};

static int compare_records(const void *a, const void *b)
{
    const struct span *x = a;
    const struct span *y = b;

    return memcmp(x->data, y->data, x->len < y->len ? x->len : y->len);
}

static void add_record_size(struct spool *spool, size_t size)
{
    buf_add(&spool->tail, &(uint32_t){(uint32_t)size}, sizeof(uint32_t));
}

bool row_sorter_add_row(struct row_sorter *sorter, struct span identity, struct span column_hashes,
                        struct error *err)
{
    struct buf *tail = &sorter->unsorted.tail;

    add_record_size(&sorter->unsorted, identity.len + column_hashes.len + 2);
    buf_add_span(tail, identity);
    buf_add_char(tail, '\0');
    buf_add_span(tail, column_hashes);
    buf_add_char(tail, '\0');
    return spool_spill(&sorter->unsorted, err);
}

void row_sorter_commit(struct row_sorter *sorter)
{
    sorter->committed_size = spool_get_size(&sorter->unsorted);
}

void row_sorter_rollback(struct row_sorter *sorter)
{
    spool_truncate(&sorter->unsorted, sorter->committed_size);
}

/* Reads the record at run->offset into run->record, and advances the offset. */
static bool read_record(const struct spool *spool, struct sorted_run *run, struct error *err)
{
    uint32_t size;
    const char *header = spool_read(spool, &run->view, run->offset, sizeof size, err);

    if (!header)
        return false;
    memcpy(&size, header, sizeof size);
    run->record =
        (struct span){spool_read(spool, &run->view, run->offset + sizeof size, size, err), size};
    run->offset += sizeof size + size;
    return run->record.data != NULL;
}

/* Sorts the next RUN_BYTES of `input` into a new run of sorter->sorted. */
static bool write_run(struct row_sorter *sorter, struct sorted_run *input, struct error *err)
{
    struct sorted_run run = {spool_get_size(&sorter->sorted), .view.read_ahead = READ_AHEAD_BYTES};
    struct arena arena = {0};
    struct span *records = NULL;
    size_t capacity = 0;
    size_t count = 0;
    bool ok = wait_yield(err);

    while (ok && input->offset < input->end && arena.total < RUN_BYTES &&
           (ok = read_record(&sorter->unsorted, input, err))) {
        records = mem_grow(records, &capacity, count + 1, sizeof *records);
        records[count++] = arena_copy(&arena, input->record);
    }
    if (count > 0)
        qsort(records, count, sizeof *records, compare_records);
    for (size_t i = 0; ok && i < count; i++) {
        add_record_size(&sorter->sorted, records[i].len);
        buf_add_span(&sorter->sorted.tail, records[i]);
        ok = spool_spill(&sorter->sorted, err);
    }
    run.end = spool_get_size(&sorter->sorted);
    sorter->runs = mem_grow(sorter->runs, &sorter->run_capacity, sorter->run_count + 1, sizeof run);
    sorter->runs[sorter->run_count++] = run;
    free(records);
    arena_release(&arena);
    return ok;
}

static void sift_down(struct row_sorter *sorter, size_t index)
{
    struct sorted_run *runs = sorter->runs;

    for (size_t child; (child = 2 * index + 1) < sorter->run_count; index = child) {
        if (child + 1 < sorter->run_count &&
            compare_records(&runs[child + 1].record, &runs[child].record) < 0)
            child++;
        if (compare_records(&runs[index].record, &runs[child].record) <= 0)
            return;

        struct sorted_run parent = runs[index];

        runs[index] = runs[child];
        runs[child] = parent;
    }
}

bool row_sorter_sort(struct row_sorter *sorter, struct error *err)
{
    struct sorted_run input = {.end = spool_get_size(&sorter->unsorted),
                               .view.read_ahead = READ_AHEAD_BYTES};
    bool ok = true;

    while (ok && input.offset < input.end)
        ok = write_run(sorter, &input, err);
    buf_release(&input.view.bytes);
    spool_release(&sorter->unsorted);
    for (size_t i = sorter->run_count; ok && i-- > 0;)
        if ((ok = read_record(&sorter->sorted, &sorter->runs[i], err)))
            sift_down(sorter, i);
    return ok;
}

/* Removes the lowest record from the heap. */
static bool advance_first_run(struct row_sorter *sorter, struct error *err)
{
    struct sorted_run *run = &sorter->runs[0];

    if (run->offset == run->end) {
        buf_release(&run->view.bytes);
        *run = sorter->runs[--sorter->run_count];
    } else if (!read_record(&sorter->sorted, run, err)) {
        return false;
    }
    sift_down(sorter, 0);
    return true;
}

bool row_sorter_read_group(struct row_sorter *sorter, struct row_group *group, struct error *err)
{
    *group = (struct row_group){0};
    if (sorter->run_count == 0)
        return true;
    sorter->group.len = 0;
    buf_add_span(&sorter->group, sorter->runs[0].record);
    group->identity = sorter->group.data;
    group->column_hashes = group->identity + strlen(group->identity) + 1;
    for (; sorter->run_count > 0 && strcmp(sorter->runs[0].record.data, group->identity) == 0;
         group->row_count++)
        if (!advance_first_run(sorter, err))
            return false;
    return true;
}

void row_sorter_release(struct row_sorter *sorter)
{
    for (size_t i = 0; i < sorter->run_count; i++)
        buf_release(&sorter->runs[i].view.bytes);
    free(sorter->runs);
    spool_release(&sorter->unsorted);
    spool_release(&sorter->sorted);
    buf_release(&sorter->group);
    *sorter = (struct row_sorter){0};
}
