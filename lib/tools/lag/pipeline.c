#include "tools/lag/pipeline.h"

#include <stdlib.h>

#include "base/wait.h"

enum {
    /* Inodes of pipes repeat after a reboot, so both ends must have started at about one time. */
    MAX_START_SKEW_MS = 60 * 1000,
    /* A sink may fail before its producer has started. */
    EARLY_EXIT_MS = 2000,
    /* The stages of one run exit within this time of each other after a failure. */
    MAX_EXIT_SKEW_MS = 10000,
};

static bool is_piped_to(const struct stage_status *writer, const struct stage_status *reader)
{
    return writer->output_pipe && writer->output_pipe == reader->input_pipe &&
           llabs(writer->started_ms - reader->started_ms) < MAX_START_SKEW_MS;
}

/* A stage that has not read a `start` line gets the slot, and the standby phase, of its writer. */
static void inherit_slots(struct stage_list *stages)
{
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t i = 0; i < stages->count; i++) {
            struct stage_status *reader = &stages->items[i];

            for (size_t k = 0; !*reader->slot_name && k < stages->count; k++) {
                const struct stage_status *writer = &stages->items[k];

                if (!*writer->slot_name || !is_piped_to(writer, reader))
                    continue;
                stage_set_text(reader->slot_name, writer->slot_name);
                stage_set_text(reader->system_id, writer->system_id);
                if (writer->phase == STAGE_STANDBY && reader->phase == STAGE_STARTING)
                    reader->phase = STAGE_STANDBY;
                has_changed = true;
            }
        }
    }
}

/* Returns true if `other`, of the same slot, belongs to a later run than the exited `stage`. */
static bool is_replaced_by(const struct stage_status *stage, const struct stage_status *other)
{
    if (strcmp(other->name, stage->name) != 0)
        return other->role == STAGE_PRODUCER && stage->role != STAGE_PRODUCER &&
               *other->slot_name && !is_piped_to(other, stage) &&
               other->started_ms > stage->updated_ms + EARLY_EXIT_MS;
    if (other->started_ms > stage->updated_ms)
        return true;
    /* A standby and its primary run at the same time. The one that goes on replaces the other. */
    return *other->slot_name && other->position != LSN_NONE &&
           (!stage_has_exited(other) || other->updated_ms > stage->updated_ms + MAX_EXIT_SKEW_MS);
}

static bool is_from_earlier_run(const struct stage_status *stage, const struct stage_list *stages)
{
    for (size_t i = 0; stage_has_exited(stage) && i < stages->count; i++)
        if (stage_matches_slot(&stages->items[i], stage->system_id, stage->slot_name) &&
            is_replaced_by(stage, &stages->items[i]))
            return true;
    return false;
}

static bool is_selected(const struct stage_status *stage, const struct lag_options *options,
                        const char *system_id, const struct slot_list *slots)
{
    const struct text_list *named = &options->slots;

    if (!*stage->slot_name)
        return !named->count && (!stage_has_exited(stage) ||
                                 (stage->phase != STAGE_STOPPED && *stage->system_id &&
                                  clock_get_wall_ms() - stage->updated_ms < LAG_RECENT_FAILURE_MS));
    for (size_t i = 0; i < (named->count ? named->count : slots->count); i++)
        if (stage_matches_slot(stage, system_id,
                               named->count ? named->items[i] : slots->items[i].name))
            return true;
    return false;
}

static int compare_stages(const void *left, const void *right)
{
    const struct stage_status *a = left;
    const struct stage_status *b = right;
    int order = strcmp(a->slot_name, b->slot_name);

    if (order)
        return order;
    if ((a->phase == STAGE_STANDBY) != (b->phase == STAGE_STANDBY))
        return a->phase == STAGE_STANDBY ? 1 : -1;
    if (a->role != b->role)
        return a->role > b->role ? -1 : 1;
    /* A shell starts the programs of a pipeline from left to right. */
    return (a->pid > b->pid) - (a->pid < b->pid);
}

/* Appends "-2", "-3" and so on to the names of further stages of one program and slot. */
static void number_duplicate_names(struct stage_list *stages)
{
    for (size_t i = stages->count; i-- > 0;) {
        struct stage_status *stage = &stages->items[i];
        size_t number = 1;

        for (size_t k = 0; k < i; k++)
            number += strcmp(stages->items[k].slot_name, stage->slot_name) == 0 &&
                      strcmp(stages->items[k].name, stage->name) == 0;
        if (number == 1)
            continue;

        char *name = mem_format("%s-%zu", stage->name, number);

        stage_set_text(stage->name, name);
        free(name);
    }
}

bool lag_pipeline_read_stages(const struct lag_options *options, const char *system_id,
                              const struct slot_list *slots, struct stage_list *stages,
                              struct error *err)
{
    struct stage_list all = {0};

    if (options->status_directory && !status_file_read_all(options->status_directory, &all, err))
        return false;
    inherit_slots(&all);
    stages->items = mem_alloc_zeroed(all.count + 1, sizeof *stages->items);
    for (size_t i = 0; i < all.count; i++)
        if (is_selected(&all.items[i], options, system_id, slots) &&
            !is_from_earlier_run(&all.items[i], &all))
            stages->items[stages->count++] = all.items[i];
    free(all.items);
    qsort(stages->items, stages->count, sizeof *stages->items, compare_stages);
    number_duplicate_names(stages);
    return true;
}

struct stage_list lag_pipeline_get_slot_stages(const struct stage_list *stages,
                                               const char *slot_name)
{
    struct stage_list part = {0};

    for (size_t i = 0; i < stages->count; i++)
        if (strcmp(stages->items[i].slot_name, slot_name) == 0 && part.count++ == 0)
            part.items = &stages->items[i];
    return part;
}
