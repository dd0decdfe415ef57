/* Helpers for adapters and their callers. */
#include "target/kv/adapter.h"

#include <stdlib.h>

bool kv_adapter_flush_items(struct kv_adapter *adapter, struct error *err)
{
    bool is_swapped;

    return adapter->ops->flush(adapter, (struct span){0}, &is_swapped, err);
}

bool kv_set_oversized_row_hint(const char *setting, lsn_t commit_lsn, struct error *err)
{
    char *skip = commit_lsn ? mem_format(", or skip the transaction with --skip " LSN_FORMAT,
                                         LSN_ARGS(commit_lsn))
                            : NULL;

    error_hint(err, "Raise %s on the server, or drop the large column with pgcdc-filter%s.",
               setting, skip ? skip : "");
    free(skip);
    return false;
}
