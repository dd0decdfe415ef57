/* The stored forms of pgcdc-kafka, which must stay those of earlier releases. */
#include <stdlib.h>

#include "check.h"
#include "kafka/consumer/offset_metadata.h"
#include "kafka/schema_record.h"

/* From tests/samples/kafka-state-1.tsv. */
static const char ENTRY[] =
    "{\"version\":1,\"topic\":\"saved.public.t\","
    "\"source\":\"database \\\"src_1\\\" of system 7726429566149943930\",\"format\":\"lines\","
    "\"decimal\":\"precise\",\"keyed\":true,\"schema\":{\"ctl\":\"schema\","
    "\"schema\":\"public\",\"table\":\"t\",\"oid\":16385,\"membership\":16392,"
    "\"replica_identity\":\"default\",\"key\":[\"id\"],\"columns\":[{\"name\":\"id\","
    "\"type\":\"integer\",\"type_oid\":23,\"typmod\":-1,\"number\":1},{\"name\":\"v\","
    "\"type\":\"text\",\"type_oid\":25,\"typmod\":-1,\"number\":2}],"
    "\"catalog\":{\"seen_at\":6384560,\"width\":2,\"columns\":[{\"name\":\"id\",\"number\":1,"
    "\"type\":\"integer\",\"not_null\":true,\"stamp\":726},{\"name\":\"v\",\"number\":2,"
    "\"type\":\"text\",\"not_null\":false,\"stamp\":726}],\"dropped\":[],"
    "\"storage\":[{\"oid\":16385,\"schema\":\"public\",\"table\":\"t\",\"file\":16385,"
    "\"toast\":16388}]},\"width\":2},\"entry\":\"5029ad843b8b004f\",\"lsn\":6384560}";
static const char SNAPSHOT[] =
    "{\"version\":1,\"entry\":\"5029ad843b8b004f\",\"table\":\"public.t\","
    "\"snapshot\":{\"ctl\":\"snapshot\",\"phase\":\"end\",\"schema\":\"public\","
    "\"table\":\"t\",\"lsn\":6384560,\"row_lsn\":6384504,\"id\":1798952088369957,"
    "\"merge\":false,\"rows\":1}}";

static const char SNAPSHOT_WITH_START[] =
    "{\"version\":1,\"entry\":\"5029ad843b8b004f\",\"table\":\"public.t\","
    "\"snapshot\":{\"ctl\":\"snapshot\",\"phase\":\"end\",\"schema\":\"public\","
    "\"table\":\"t\",\"lsn\":6384560,\"row_lsn\":6384504,\"id\":1798952088369957,"
    "\"merge\":false,\"rows\":1},\"start\":{\"feed\":7,\"numbers\":[3,0],\"cluster\":\"c\","
    "\"offsets\":[4,0]}}";
static const char TRUNCATE[] =
    "{\"version\":1,\"entry\":\"e\",\"table\":\"public.t\",\"truncate\":{\"op\":\"t\","
    "\"source\":{\"lsn\":1}}}";
static const char POPULATED[] =
    "{\"version\":1,\"entry\":\"e\",\"topic\":\"a.b.c\",\"populated\":\"101\"}";
static const char OFFSET_METADATA[] =
    "{\"n\":1,\"suspect_until\":2,\"commit_lsn\":3,\"lsn\":4,\"exact\":true,\"feed\":5,"
    "\"skipped\":6,\"complete_ms\":7,\"verified\":8,\"min_mark\":9}";

/* Checks that `text` is serialized to the same bytes, and that an entry hashes to its id. */
static void check_round_trip(const char *text, const char *expected_key)
{
    struct error err = {0};
    struct schema_record *record = schema_record_parse(span_from_text(text), &err);
    struct buf key = {0};
    struct buf value = {0};

    if (!record)
        exit(error_report(&err));
    CHECK(schema_record_serialize(record, &key, &value, &err));
    CHECK_SPAN(buf_get_span(&key), expected_key);
    CHECK_SPAN(buf_get_span(&value), text);
    if (record->kind == SCHEMA_RECORD_ENTRY) {
        char *id = schema_record_compute_entry_id(record);

        CHECK_TEXT(id, record->entry_id);
        free(id);
    }
    buf_release(&key);
    buf_release(&value);
    schema_record_free(record);
}

static void check_rejected(const char *text)
{
    struct error err = {0};

    CHECK(!schema_record_parse(span_from_text(text), &err) && err.status == STATUS_PERMANENT);
    error_clear(&err);
}

static void check_offset_metadata(void)
{
    struct offset_metadata metadata = offset_metadata_parse(span_from_text(OFFSET_METADATA));
    char *text = offset_metadata_format(&metadata);

    CHECK_TEXT(text, OFFSET_METADATA);
    CHECK(offset_metadata_parse((struct span){0}).sequence_number == 0);
    free(text);
}

int main(void)
{
    check_round_trip(ENTRY, "entry 5029ad843b8b004f");
    check_round_trip(SNAPSHOT, "snapshot public.t");
    check_round_trip(SNAPSHOT_WITH_START, "snapshot public.t");
    check_round_trip(TRUNCATE, "truncate public.t");
    check_round_trip(POPULATED, "topic a.b.c");
    check_rejected("{\"version\":2,\"entry\":\"e\"}");
    check_rejected("{\"version\":1,\"entry\":\"e\",\"schema\":{}}");
    check_rejected(
        "{\"version\":1,\"entry\":\"e\",\"table\":\"t\",\"snapshot\":{\"ctl\":\"end\"}}");
    check_offset_metadata();
    return CHECK_STATUS();
}
