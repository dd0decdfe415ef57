/* Tests the round trip of control lines, the sharing of schema parts, and the schema diff. */
#include "format/event_format.h"

#include <stdlib.h>

#include "check.h"
#include "model/schema_diff.h"

static struct buf out;

/* Parses `text`, which has single quotes in place of double quotes. */
static struct event *parse_event(const char *text, struct error *err)
{
    char *line = mem_copy_text(text);

    for (char *quote = line; (quote = strchr(quote, '\''));)
        *quote = '"';

    struct event *event = event_parse(span_from_text(line), err);
    free(line);
    return event;
}

/* Returns the line of `event` with single quotes, and without its newline. */
static const char *format_event(const struct event *event)
{
    out.len = 0;
    event_write(event, &out);
    out.len--;
    buf_get_text(&out);
    for (char *quote = out.data; (quote = strchr(quote, '"'));)
        *quote = '\'';
    return out.data;
}

/* The members stand in the order of pgcdc 1.0.0, on which the id of a Kafka schema depends. */
static const char FULL_SCHEMA[] =
    "{'ctl':'schema','schema':'s','table':'t','oid':9,'membership':8,'replica_identity':'default',"
    "'key':['id'],'columns':[{'name':'id','type':'d','base':'integer','type_oid':23,'typmod':-1,"
    "'number':1},{'name':'e','type':'mood','type_oid':20000,'typmod':0,'enum':{'schema':'s',"
    "'name':'mood','labels':['a']},'number':3}],'catalog':{'seen_at':5,'width':3,'columns':[{"
    "'name':'e','number':3,'type':'mood','not_null':false,'stamp':7,'fill':'a','generated':true,"
    "'base':'mood','type_oid':20000,'fields':'','label_stamps':{'20002':4}}],'dropped':[{"
    "'number':2,'txId':6}],'storage':[{'oid':10,'schema':'s','table':'p','file':11,'toast':12,"
    "'attached':true,'scope':'x','truncated':true,'txId':3,'link':'l','bound':'b','fresh':false}],"
    "'unique':[[1,3]],'publication':{'oid':1,'stamp':2,'owner':3,'options':'tt','item':1,"
    "'dead_items':0}},'width':3}";

static void test_round_trip(void)
{
    static const char *const LINES[] = {
        FULL_SCHEMA,
        "{'ctl':'schema','catalog':null,'columns':[{'type':'json','x':[1],'name':'a',"
        "'embed':false,'number':0}],'key':[],'table':'t','schema':'s','width':0,'new':{'a':null}}",
        "{'ctl':'start','version':1,'system_id':'1','database':'d','lsn':null,'tables':[{"
        "'schema':'s','table':'t','x':1}],'filters':[{'mask':['t.a'],'later':[]}],'history':[],"
        "'ledger':{'lsn':1}}",
        "{'ctl':'checkpoint','lsn':5,'n':'mistyped','backfill':[{'oid':1,'cursor':{'a':[1]},"
        "'z':2}],'last_commit':[1,2,3],'commits':[]}",
        "{'ctl':'snapshot','phase':'end','schema':'s','table':'t','lsn':1,'rows':0}",
        "{'ctl':'sequence','schema':'s','name':'q','value':'1','owner':null}",
        "{'ctl':'commit','txId':1,'commit_lsn':2,'ts_ms':3,'changes':0,'counts':[]}",
        "{'ctl':'later','a':{'b':[true]}}",
    };
    struct error err = {0};

    for (size_t i = 0; i < COUNT_OF(LINES); i++) {
        struct event *event = parse_event(LINES[i], &err);
        struct event *copy = event_copy(event);

        event_free(event);
        CHECK_TEXT(format_event(copy), LINES[i]);
        event_free(copy);
    }
}

static void test_modified_event_keeps_unknown_members(void)
{
    struct error err = {0};
    struct event *event =
        parse_event("{'x':1,'lsn':5,'backfill':[{'cursor':'k','y':2}],'ctl':'checkpoint'}", &err);
    struct event modified = *event;
    struct backfill_entry entry = event->checkpoint.backfill.items[0];

    entry.cursor_json = NULL;
    modified.checkpoint.backfill.items = &entry;
    modified.checkpoint.lsn = LSN_NONE;
    modified.checkpoint.is_awaited = true;
    CHECK_TEXT(format_event(&modified),
               "{'ctl':'checkpoint','x':1,'lsn':null,'backfill':[{'y':2}],'awaited':true}");
    event_free(event);
}

static void test_schemas_share_equal_parts(void)
{
    struct error err = {0};
    struct event *first = parse_event(FULL_SCHEMA, &err);
    struct event *second = parse_event(FULL_SCHEMA, &err);
    struct table_schema draft = *first->schema;

    CHECK(first->schema->columns == second->schema->columns);
    CHECK(first->schema->catalog == second->schema->catalog);
    CHECK(table_schema_equals(first->schema, second->schema));
    /* Without a recorded layout, a schema that is built in memory gets the same member order. */
    CHECK(!draft.wire_layout && !draft.columns[1].wire_layout && !draft.catalog->wire_layout);
    CHECK(!draft.catalog->columns->wire_layout && !draft.catalog->storage->wire_layout);
    draft.key_names = (struct text_list){0};

    struct table_schema *keyless = table_schema_derive(&draft);

    CHECK(keyless->catalog == first->schema->catalog);
    CHECK(!keyless->columns[0].in_key && first->schema->columns[0].in_key);
    CHECK(!table_schema_has_same_definition(keyless, first->schema));
    event_free(first);
    event_free(second);
    CHECK_SPAN(keyless->columns[1].name_span, "e");
    table_schema_unref(keyless);
}

static int find_target_column(void *context, const char *name)
{
    const char *names = context;
    const char *found = strchr(names, *name);

    return found ? (int)(found - names) : TARGET_COLUMN_MISSING;
}

/* Renames a to d, retypes b, and drops c and adds it again. */
static void test_schema_diff(void)
{
    struct error err = {0};
    struct event *before = parse_event(
        "{'ctl':'schema','schema':'s','table':'t','key':['a','b'],'columns':[{'name':'a','type':'x'"
        ","
        "'number':1},{'name':'b','type':'x','number':2},{'name':'c','type':'x','number':3}]}",
        &err);
    struct event *after = parse_event(
        "{'ctl':'schema','schema':'s','table':'t','key':['b','d'],'columns':[{'name':'d','type':'x'"
        ","
        "'number':1},{'name':'b','type':'y','number':2},{'name':'c','type':'x','number':4}]}",
        &err);
    char target_names[] = "cab";
    struct target_column_lookup lookup = {3, find_target_column, .context = target_names};
    struct target_column_match match;
    struct schema_diff diff;

    schema_diff_init(&diff, before->schema, after->schema);
    CHECK(diff.columns[0].is_renamed && diff.columns[1].is_retyped && !diff.columns[2].old_column);
    CHECK(diff.added_count == 1 && diff.dropped_count == 1 && diff.new_indexes[2] == -1);
    CHECK(!diff.is_key_changed && diff.is_key_reordered);

    schema_diff_match_target(&diff, &lookup, &match);
    CHECK(match.target_indexes[0] == 1 && match.target_indexes[1] == 2);
    CHECK(match.target_indexes[2] == TARGET_COLUMN_MISSING && match.is_dropped[0]);
    target_column_match_release(&match);

    lookup.reuses_dropped = true;
    schema_diff_match_target(&diff, &lookup, &match);
    CHECK(match.target_indexes[2] == 0 && !match.is_dropped[0]);
    target_column_match_release(&match);
    schema_diff_release(&diff);
    event_free(before);
    event_free(after);
}

int main(void)
{
    test_round_trip();
    test_modified_event_keeps_unknown_members();
    test_schemas_share_equal_parts();
    test_schema_diff();
    buf_release(&out);
    return CHECK_STATUS();
}
