/* Lists the slot's transactions between checkpoints. */
#include "capture/stream/commit_log.h"

#include <stdlib.h>

void commit_log_release(struct commit_log *log)
{
    free(log->list.commits);
    *log = (struct commit_log){0};
}

void commit_log_reset(struct commit_log *log, lsn_t start_lsn, lsn_t list_end_lsn)
{
    commit_log_release(log);
    log->start_lsn = log->list.from = start_lsn;
    log->list_end_lsn = list_end_lsn;
}

void commit_log_add_commit(struct commit_log *log)
{
    struct commit_range *list = &log->list;

    log->last_commit = log->open_transaction;
    if (!commit_log_is_listing(log))
        return;
    list->commits =
        mem_grow(list->commits, &log->list_capacity, list->count + 1, sizeof *list->commits);
    list->commits[list->count++] = log->open_transaction;
}

void commit_log_limit_listing(struct commit_log *log, lsn_t lsn)
{
    log->list_end_lsn = lsn_min(log->list_end_lsn, lsn);
}

struct commit_range commit_log_finish_list(struct commit_log *log, lsn_t lsn)
{
    struct commit_range list = log->list;

    list.to = log->list.from = lsn;
    log->list.count = 0;
    return list;
}

void commit_log_fill_checkpoint(struct commit_log *log, struct checkpoint_event *checkpoint)
{
    struct commit_range list = commit_log_finish_list(log, checkpoint->lsn);

    if (log->last_commit.lsn)
        checkpoint->last_commit = log->last_commit;
    else
        checkpoint->idle_from = log->start_lsn;
    if (list.from < lsn_min(log->list_end_lsn, list.to))
        divergence_add_commits(checkpoint, &list);
}
