/*
 * The JSON form of the model's structs, for serializers that embed them in stored state or in Kafka
 * records. Each _to_json() returns a new reference. A struct that was parsed is written with the
 * same members in the same order, which the id of a Kafka schema record depends on.
 */
#ifndef PGCDC_FORMAT_MODEL_JSON_H
#define PGCDC_FORMAT_MODEL_JSON_H

#include "base/json_util.h"
#include "model/channel_message.h"

/* Converts a `schema` line. Parsing returns NULL, with STATUS_PERMANENT, if it is invalid. */
json_t *table_schema_to_json(const struct table_schema *schema);
struct table_schema *table_schema_from_json(const json_t *json, struct error *err);

/* Converts a control event. Parsing is as for event_parse(). */
json_t *event_to_json(const struct event *event);
struct event *event_from_json(const json_t *json, struct error *err);

/* Converts a channel message. The parsed one is for channel_message_free(). */
json_t *channel_message_to_json(const struct channel_message *message);
struct channel_message *channel_message_from_json(const json_t *json);

/* These convert arrays. Parsing gives an empty list for NULL; the list's _release() frees it. */
json_t *backfill_list_to_json(struct backfill_list list);
struct backfill_list backfill_list_from_json(const json_t *json);
json_t *filter_list_to_json(struct filter_list list);
struct filter_list filter_list_from_json(const json_t *json);
json_t *table_identity_list_to_json(struct table_identity_list list);
struct table_identity_list table_identity_list_from_json(const json_t *json);

/* Converts one entry of a catalog's `storage`. The parsed entry is for free(). */
json_t *table_storage_to_json(const struct table_storage *storage);
struct table_storage *table_storage_from_json(const json_t *json);

/* Converts a history. Writing returns NULL if nothing is known; source_history_release() frees a
 * parsed one. */
json_t *source_history_to_json(const struct source_history *history);
struct source_history source_history_from_json(const json_t *json);

/* Converts {commit_lsn, lsn, seq}. Parsing gives zeros for NULL. */
json_t *change_position_to_json(struct change_position position);
struct change_position change_position_from_json(const json_t *json);

#endif
