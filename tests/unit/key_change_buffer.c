/*
 * Tests the key change buffer against an in-memory target with one table (id, note, body). The
 * column `body` stands for a TOAST value, which updates and key changes omit.
 */
#include "apply/key_change_buffer.h"

#include <stdlib.h>

#include "check.h"

enum { ID, NOTE, BODY, COLUMN_COUNT };
enum { KEY_COUNT = 5, MAX_CHANGES = 24, ROUND_COUNT = 5000 };

struct memory_row {
    struct row_version version;
    int note;
    int body;
};

struct memory_record {
    char *waiting_key;
    char *text; /* NULL if there is no record */
};

/* Rows are indexed by their id, and records by the commit_lsn of their key change. */
static struct memory_row rows[KEY_COUNT];
static struct memory_record records[MAX_CHANGES + 1];

static struct apply_policy policy;
static struct target_table table;
static struct key_change_buffer *buffer;
static struct arena arena;
static struct error err;
static unsigned seed = 1;

static int parse_number(struct value value)
{
    int number = 0;

    for (size_t i = 0; i < value.len; i++)
        number = 10 * number + (value.data[i] - '0');
    return number;
}

static struct value format_number(int number)
{
    struct span text = arena_copy(&arena, span_from_text(format_i64(number).text));

    return (struct value){text.data, (uint32_t)text.len, VALUE_NUMBER, false};
}

static bool get_row_version(void *context, struct target_table *unused, const struct value *key,
                            struct row_version *version, struct error *error)
{
    (void)context, (void)unused, (void)error;
    *version = rows[parse_number(key[ID])].version;
    return true;
}

static bool is_live(const struct memory_row *row)
{
    return row->version.exists && !row->version.is_tombstone;
}

static bool read_row(void *context, struct target_table *unused, const struct value *key,
                     struct buf *out, struct error *error)
{
    int id = parse_number(key[ID]);

    (void)context, (void)unused, (void)error;
    CHECK(is_live(&rows[id]));
    buf_printf(out, "[%d,%d,%d]", id, rows[id].note, rows[id].body);
    return true;
}

static bool write_change(void *context, const struct row_change *change, struct error *error)
{
    struct memory_row *row = &rows[parse_number(change->values[ID])];

    (void)context, (void)error;
    CHECK(!row->version.exists ||
          change_position_compare(change->position, row->version.position) > 0);
    CHECK(change->op == 'd' || !change->is_partial || is_live(row));
    row->version = (struct row_version){true, change->op == 'd', change->position};
    if (change->values[NOTE].kind != VALUE_ABSENT)
        row->note = parse_number(change->values[NOTE]);
    if (change->values[BODY].kind != VALUE_ABSENT)
        row->body = parse_number(change->values[BODY]);
    return true;
}

static bool load_record(void *context, struct target_table *unused,
                        struct change_position key_change, const char *waiting_key,
                        struct buf *record, struct error *error)
{
    size_t index = key_change.commit_lsn;

    (void)context, (void)unused, (void)error;
    while (waiting_key && index && !nullable_text_equals(records[index].waiting_key, waiting_key))
        index--;
    if (records[index].text)
        buf_add_text(record, records[index].text);
    return true;
}

static void set_record(size_t index, const char *waiting_key, const char *text)
{
    free(records[index].waiting_key);
    free(records[index].text);
    records[index] = (struct memory_record){mem_copy_text(waiting_key), mem_copy_text(text)};
}

static bool store_record(void *context, struct target_table *unused,
                         struct change_position key_change, const char *waiting_key,
                         const char *record, struct error *error)
{
    (void)context, (void)unused, (void)error;
    set_record(key_change.commit_lsn, waiting_key, record);
    return true;
}

static const struct key_change_storage_ops MEMORY_OPS = {
    .get_row_version = get_row_version,
    .read_row = read_row,
    .write_change = write_change,
    .load_record = load_record,
    .store_record = store_record,
};

static void reset_target(void)
{
    memset(rows, 0, sizeof rows);
    for (size_t i = 0; i < COUNT_OF(records); i++)
        set_record(i, NULL, NULL);
    arena_reset(&arena);
    error_clear(&err);
    table.is_copy_pending = false;
}

static size_t count_records(void)
{
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(records); i++)
        count += records[i].text != NULL;
    return count;
}

/* Returns a row in which a `note` or `body` of 0 is absent. */
static struct value *build_row(int id, int note, int body)
{
    struct value *values = arena_alloc(&arena, COLUMN_COUNT * sizeof *values);

    values[ID] = format_number(id);
    values[NOTE] = note ? format_number(note) : (struct value){0};
    values[BODY] = body ? format_number(body) : (struct value){0};
    return values;
}

/* In each of these changes, `lsn` is both positions, and also the new value of `note`. */
static struct row_change build_change(char op, lsn_t lsn, struct value *values)
{
    return (struct row_change){
        .table = &table, .op = op, .values = values, .position = {lsn, lsn, 0}};
}

static struct row_change build_insert(lsn_t lsn, int id, int body)
{
    return build_change('c', lsn, build_row(id, (int)lsn, body));
}

static struct row_change build_delete(lsn_t lsn, int id)
{
    return build_change('d', lsn, build_row(id, 0, 0));
}

static struct row_change build_partial_update(lsn_t lsn, int id)
{
    struct row_change change = build_change('u', lsn, build_row(id, (int)lsn, 0));

    change.is_partial = true;
    return change;
}

static struct row_change build_key_change_delete(lsn_t lsn, int old_id, int new_id)
{
    struct row_change change = build_delete(lsn, old_id);

    change.old_values = build_row(new_id, 0, 0);
    change.is_partial = true;
    return change;
}

static struct row_change build_key_change_insert(lsn_t lsn, int old_id, int new_id)
{
    struct row_change change = build_insert(lsn, new_id, 0);

    change.old_values = build_row(old_id, 0, 0);
    change.position.seq = 1;
    change.is_partial = true;
    return change;
}

static bool apply_change(struct row_change change)
{
    return key_change_buffer_apply(buffer, &change, &err);
}

static bool has_row(int id, int note, int body)
{
    return is_live(&rows[id]) && rows[id].note == note && rows[id].body == body;
}

static bool is_missing_row_error(void)
{
    return err.status == STATUS_PERMANENT && strstr(err.message, "lacks the row") &&
           strstr(err.hint, "--reselect");
}

/* The expected records are those that pgcdc 1.0.0 stores. */
static void test_delete_first_stores_old_values(void)
{
    reset_target();
    CHECK(apply_change(build_insert(1, 1, 77)) && apply_change(build_key_change_delete(2, 1, 2)));
    CHECK(rows[1].version.is_tombstone && !records[2].waiting_key);
    CHECK_TEXT(records[2].text, "{\"row\":\"{\\\"#1\\\":1,\\\"#2\\\":1,\\\"#3\\\":77}\","
                                "\"move\":{\"commit_lsn\":2,\"lsn\":2,\"seq\":0}}");
    CHECK(apply_change(build_key_change_insert(2, 1, 2)));
    CHECK(has_row(2, 2, 77) && count_records() == 0);
}

static void test_insert_first_waits_with_later_updates(void)
{
    reset_target();
    CHECK(apply_change(build_insert(1, 1, 77)) && apply_change(build_key_change_insert(2, 1, 2)));
    CHECK_TEXT(records[2].waiting_key, "32");
    CHECK_TEXT(records[2].text, "{\"row\":\"{\\\"#1\\\":2,\\\"#2\\\":2}\","
                                "\"at\":{\"commit_lsn\":2,\"lsn\":2,\"seq\":1},\"orphan\":false,"
                                "\"move\":{\"commit_lsn\":2,\"lsn\":2,\"seq\":0}}");
    CHECK(apply_change(build_partial_update(3, 2)) && !rows[2].version.exists);
    CHECK(apply_change(build_key_change_delete(2, 1, 2)));
    CHECK(has_row(2, 3, 77) && rows[2].version.position.commit_lsn == 3 && count_records() == 0);
}

static void test_values_follow_a_chain_of_key_changes(void)
{
    reset_target();
    CHECK(apply_change(build_key_change_insert(2, 1, 2)));
    CHECK(apply_change(build_key_change_delete(3, 2, 3)));
    CHECK(strstr(records[2].text, "\"then\":{\"commit_lsn\":3,"));
    CHECK_TEXT(records[3].text, "{\"move\":{\"commit_lsn\":3,\"lsn\":3,\"seq\":0}}");
    CHECK(apply_change(build_key_change_insert(3, 2, 3)));
    CHECK(apply_change(build_insert(1, 1, 77)) && apply_change(build_key_change_delete(2, 1, 2)));
    CHECK(has_row(3, 3, 77) && !is_live(&rows[1]) && !is_live(&rows[2]) && count_records() == 0);
}

static void test_partial_update_without_a_row_fails_unless_a_copy_is_pending(void)
{
    reset_target();
    CHECK(!apply_change(build_partial_update(1, 1)) && is_missing_row_error());
    error_clear(&err);
    table.is_copy_pending = true;
    CHECK(apply_change(build_partial_update(1, 1)) && !rows[1].version.exists);
}

static void test_partial_update_after_a_lost_change_fails(void)
{
    reset_target();

    struct row_change update = build_partial_update(3, 1);
    CHECK(!key_change_buffer_is_required(&update));
    update.is_predecessor_lost = true;
    CHECK(key_change_buffer_is_required(&update));
    CHECK(apply_change(build_insert(1, 1, 77)) && !apply_change(update) && is_missing_row_error());
    CHECK(has_row(1, 1, 77));
}

static void test_insert_fails_if_the_old_key_is_past_the_key_change(void)
{
    reset_target();
    CHECK(apply_change(build_insert(5, 1, 88)));
    CHECK(!apply_change(build_key_change_insert(2, 1, 2)) && is_missing_row_error());
    CHECK(count_records() == 0);
}

static bool report_waiting_record(size_t index, bool is_only_process)
{
    return key_change_buffer_report_waiting(buffer, &table, records[index].text, is_only_process,
                                            &err);
}

static void test_waiting_insert_fails_only_if_no_values_can_arrive(void)
{
    reset_target();
    CHECK(apply_change(build_key_change_insert(2, 1, 2)));
    CHECK(report_waiting_record(2, false));
    CHECK(!report_waiting_record(2, true) && is_missing_row_error());
    error_clear(&err);
    CHECK(apply_change(build_insert(4, 2, 99)) && report_waiting_record(2, true));

    reset_target();
    CHECK(apply_change(build_insert(1, 1, 77)) && apply_change(build_key_change_insert(2, 1, 2)));
    CHECK(report_waiting_record(2, true));
}

/* The changes of one key in source order, as in a Kafka partition. */
struct key_queue {
    struct row_change changes[MAX_CHANGES];
    size_t count;
    size_t applied_count;
};

static int get_random_below(int limit)
{
    return rand_r(&seed) % limit;
}

static void enqueue_change(struct key_queue *queues, struct row_change change)
{
    struct key_queue *queue = &queues[parse_number(change.values[ID])];

    queue->changes[queue->count++] = change;
}

/* Makes a random change to `source`, in which a `body` of 0 means no row, and enqueues it. */
static void generate_change(struct memory_row *source, struct key_queue *queues, lsn_t lsn)
{
    int id = get_random_below(KEY_COUNT);
    int new_id = get_random_below(KEY_COUNT);

    if (!source[id].body) {
        source[id].body = 100 + (int)lsn;
        enqueue_change(queues, build_insert(lsn, id, source[id].body));
    } else if (!source[new_id].body) {
        enqueue_change(queues, build_key_change_delete(lsn, id, new_id));
        enqueue_change(queues, build_key_change_insert(lsn, id, new_id));
        source[new_id].body = source[id].body;
        source[id].body = 0;
        id = new_id;
    } else if (get_random_below(2)) {
        enqueue_change(queues, build_partial_update(lsn, id));
    } else {
        enqueue_change(queues, build_delete(lsn, id));
        source[id].body = 0;
    }
    source[id].note = (int)lsn;
}

/* Applies the queues in a random interleaving, and repeats some changes. */
static void apply_interleaved_queues(struct key_queue *queues)
{
    size_t remaining = 0;

    for (int id = 0; id < KEY_COUNT; id++)
        remaining += queues[id].count;
    while (remaining) {
        struct key_queue *queue = &queues[get_random_below(KEY_COUNT)];

        if (queue->applied_count && !get_random_below(4)) {
            CHECK(apply_change(queue->changes[queue->applied_count - 1]));
        } else if (queue->applied_count < queue->count) {
            CHECK(apply_change(queue->changes[queue->applied_count++]));
            remaining--;
        }
    }
}

static void test_random_interleavings_converge(void)
{
    for (int round = 0; round < ROUND_COUNT && !CHECK_STATUS(); round++) {
        struct memory_row source[KEY_COUNT] = {0};
        struct key_queue queues[KEY_COUNT] = {0};

        reset_target();
        for (lsn_t lsn = 1; lsn <= MAX_CHANGES; lsn++)
            generate_change(source, queues, lsn);
        apply_interleaved_queues(queues);
        for (int id = 0; id < KEY_COUNT; id++)
            CHECK(source[id].body ? has_row(id, source[id].note, source[id].body)
                                  : !is_live(&rows[id]));
        CHECK(count_records() == 0);
    }
}

int main(void)
{
    static const struct column COLUMNS[COLUMN_COUNT] = {
        {.name = "id", .type = "integer", .number = 1},
        {.name = "note", .type = "integer", .number = 2},
        {.name = "body", .type = "integer", .number = 3},
    };
    char label[] = "public.t";

    policy = apply_policy_select(&(struct sink_options){.mode.guard = GUARD_ROW});
    table = (struct target_table){.label = label, .policy = &policy};
    table.schema = table_schema_derive(&(struct table_schema){
        .nspname = "public",
        .relname = "t",
        .key_names = {(const char *[]){"id"}, 1},
        .columns = COLUMNS,
        .column_count = COLUMN_COUNT,
    });
    buffer = key_change_buffer_new(&MEMORY_OPS, NULL);
    test_delete_first_stores_old_values();
    test_insert_first_waits_with_later_updates();
    test_values_follow_a_chain_of_key_changes();
    test_partial_update_without_a_row_fails_unless_a_copy_is_pending();
    test_partial_update_after_a_lost_change_fails();
    test_insert_fails_if_the_old_key_is_past_the_key_change();
    test_waiting_insert_fails_only_if_no_values_can_arrive();
    test_random_interleavings_converge();
    reset_target();
    key_change_buffer_free(buffer);
    table_schema_unref(table.schema);
    arena_release(&arena);
    return CHECK_STATUS();
}
