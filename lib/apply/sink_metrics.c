#include "apply/sink_metrics.h"

void sink_metrics_observe_items(struct event_counts *uncommitted, const struct input_batch *batch,
                                size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        const struct input_item *item = &batch->items[i];

        if (item->change) {
            const struct row_change *change = &item->change->change;

            event_counts_add_change(uncommitted, change->op, change->position.commit_lsn,
                                    change->ts_ms);
            uncommitted->byte_count += (int64_t)change->line.len + 1;
        } else {
            event_metrics_observe_event(STAGE_SINK, item->event);
            uncommitted->byte_count += (int64_t)item->event->line.len + 1;
        }
    }
}

void sink_metrics_record_commit(struct event_counts *uncommitted, lsn_t position)
{
    event_counts_publish(uncommitted);
    metrics_set_position(position);
    metrics_set_idle();
}
