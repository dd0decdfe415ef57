/* Stores a document that the server has rejected as a dead letter. */
#ifndef PGCDC_TARGET_KV_REJECTED_DOCUMENT_H
#define PGCDC_TARGET_KV_REJECTED_DOCUMENT_H

#include "target/kv/adapter.h"

/*
 * Handles `err`, with which the server rejected `item`, like dead_letter_file_add_change(). The
 * input lines are gone by then, so it stores an update to the document. `schema` is NULL for an
 * item from the journal of an earlier process; the dead letter then names the keyspace and the
 * item's key.
 */
bool rejected_document_store(const struct kv_adapter *adapter, const struct table_schema *schema,
                             const struct kv_item *item, struct error *err);

#endif
