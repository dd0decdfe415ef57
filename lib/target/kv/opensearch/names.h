/* Converts the names of indexes, documents and fields into ones that OpenSearch accepts. */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_NAMES_H
#define PGCDC_TARGET_KV_OPENSEARCH_NAMES_H

#include "model/table_schema.h"

/* Returns `name` in lower case and without forbidden characters. Steals `name`. */
char *opensearch_normalize_index_name(char *name);
/* Replaces a key that is empty or too long for a document id with its SHA-256 hash. */
void opensearch_normalize_document_id(struct buf *key);
/* Returns a new reference to `schema`, with reserved and conflicting column names replaced. */
struct table_schema *opensearch_normalize_field_names(const struct table_schema *schema,
                                                      struct error *err);

#endif
