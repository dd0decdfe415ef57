/* Builds a change line from a document. */
#include "target/kv/rejected_document.h"

#include "apply/dead_letter_file.h"
#include "target/kv/document.h"
#include "types/text.h"

/* Appends the members of the key, with the values that `document` has. */
static void append_key_members(struct buf *line, const struct table_schema *schema,
                               struct span document)
{
    struct document_codec codec;

    document_codec_init(&codec, schema);
    document_parse(&codec, document);
    for (size_t k = 0; k < schema->key_count; k++) {
        struct value value = codec.row[schema->key[k]];

        buf_add_text(line, k ? "," : "");
        text_quote(line, schema->columns[schema->key[k]].name_span);
        buf_add_char(line, ':');
        buf_add_span(line, value_json(value_is_set(value) ? value : NULL_VALUE));
    }
    document_codec_release(&codec);
}

bool rejected_document_store(const struct kv_adapter *adapter, const struct table_schema *schema,
                             const struct kv_item *item, struct error *err)
{
    struct buf line = {0};

    if (!adapter->policy->dead_letters || err->status != STATUS_PERMANENT || !item->keyspace ||
        !item->document.len)
        return false;
    buf_add_text(&line, "{\"op\":\"u\",\"source\":{\"schema\":");
    text_quote(&line, span_from_text(schema ? schema->nspname : ""));
    buf_add_text(&line, ",\"table\":");
    text_quote(&line, span_from_text(schema ? schema->relname : item->keyspace->name));
    buf_printf(&line, ",\"lsn\":0,\"commit_lsn\":%" PRIu64 ",\"seq\":0},\"key\":{",
               item->commit_lsn);
    if (schema) {
        append_key_members(&line, schema, item->document);
    } else {
        buf_add_text(&line, "\"_id\":");
        text_quote(&line, item->key);
    }
    buf_add_text(&line, "},\"before\":null,\"after\":");
    buf_add_span(&line, item->document);
    buf_add_char(&line, '}');

    bool ok = dead_letter_file_add_lines(adapter->policy->dead_letters, buf_get_span(&line), err);
    buf_release(&line);
    return ok;
}
