/* pgcdc-slot check: reports each problem that would stop or endanger a pipeline, with its fix. */
#include <stdlib.h>

#include "pg/provider.h"
#include "pg/publication_plan.h"
#include "tools/slot/check_rules.h"
#include "tools/slot/command.h"
#include "tools/slot/scope.h"

struct checker {
    struct db *db;
    struct slot_request *request;
    char *role;
    char *publication_name; /* NULL if neither a slot nor a publication was named */
    struct publication publication;
    const struct provider *provider;
    bool is_scope_published; /* the tables are the publication's, not those of the options */
    struct scope tables;
    struct publication_plan plan;
    struct check_finding *findings;
    size_t finding_count;
    size_t finding_capacity;
    struct arena finding_texts;
    size_t error_count;
};

static const char *copy_finding_text(struct checker *checker, const char *text)
{
    return text ? arena_copy(&checker->finding_texts, (struct span){text, strlen(text) + 1}).data
                : NULL;
}

static void add_finding(struct checker *checker, const char *name, const char *level,
                        const char *problem, const char *fix)
{
    checker->findings = mem_grow(checker->findings, &checker->finding_capacity,
                                 checker->finding_count + 1, sizeof *checker->findings);
    checker->findings[checker->finding_count++] = (struct check_finding){
        name, level, copy_finding_text(checker, problem), copy_finding_text(checker, fix)};
    checker->error_count += strcmp(level, "error") == 0;
}

static void add_row_finding(struct checker *checker, const struct check_rule *rule,
                            const struct db_result *result, int row)
{
    const char *advice = db_get_text(result, row, RULE_FIX);
    struct buf fix = {0};

    if (db_get_column_count(result) > RULE_SETTING && db_get_text(result, row, RULE_SETTING))
        provider_add_setting_fix(checker->provider, &fix, db_get_text(result, row, RULE_SETTING),
                                 db_get_text(result, row, RULE_VALUE), rule->needs_restart);
    if (advice)
        buf_printf(&fix, "%s%s", fix.len ? " " : "", advice);
    add_finding(checker, rule->name, rule->level, db_get_text(result, row, RULE_PROBLEM),
                buf_get_text(&fix));
    buf_release(&fix);
}

/* Adds a finding for each row of `result`, or an "ok" finding if it has none. Frees `result`. */
static bool add_result_findings(struct checker *checker, const struct check_rule *rule,
                                struct db_result *result)
{
    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        add_row_finding(checker, rule, result, row);
    if (db_get_row_count(result) == 0)
        add_finding(checker, rule->name, "ok", NULL, NULL);
    db_result_free(result);
    return true;
}

static bool run_rule(struct checker *checker, const struct check_rule *rule, struct error *err)
{
    return add_result_findings(checker, rule,
                               scope_run_query(checker->db, rule->sql, &checker->tables,
                                               checker->request->name, checker->role, err));
}

static bool check_replica_identities(struct checker *checker, struct error *err)
{
    struct table_oids oids = scope_get_oids(&checker->tables);
    struct buf fix = {0};
    bool needs_identity = !checker->publication.exists || checker->publication.needs_identity;
    bool ok = true;

    if (checker->is_scope_published && checker->plan.selection_text) {
        for (size_t i = 0; i < checker->plan.count; i++)
            if (plan_item_breaks_writes(&checker->plan.items[i]))
                buf_printf(&fix, "%s\n", checker->plan.items[i].fix);
    } else if (needs_identity) {
        ok = publication_add_identity_sql(checker->db, checker->publication_name, &oids, &fix, err);
    }
    if (fix.len > 0) {
        fix.len--;
        add_finding(checker, "replica identity",
                    checker->request->allow_no_identity ? "warning" : "error",
                    "UPDATE and DELETE fail on a published table that has no replica identity",
                    buf_get_text(&fix));
    } else {
        add_finding(checker, "replica identity", "ok", NULL, NULL);
    }
    buf_release(&fix);
    return ok;
}

static void check_unpublished_tables(struct checker *checker)
{
    static const char NAME[] = "unpublished tables";
    size_t finding_count = checker->finding_count;

    if (!checker->is_scope_published || !checker->plan.selection_text)
        return;
    for (size_t i = 0; i < checker->plan.count; i++) {
        const struct publication_plan_item *item = &checker->plan.items[i];

        if (!item->reason || item->node->is_unlogged || plan_item_breaks_writes(item))
            continue;

        char *problem = plan_item_describe(item);
        char *fix = mem_format("%s%s-- run pgcdc-slot sync %s as the table's owner",
                               item->fix ? item->fix : "", item->fix ? " " : "",
                               checker->request->name ? checker->request->name : "SLOT");
        add_finding(checker, NAME, "warning", problem, fix);
        free(problem);
        free(fix);
    }
    if (checker->finding_count == finding_count)
        add_finding(checker, NAME, "ok", NULL, NULL);
}

/* Returns the schemas of FOR TABLES IN SCHEMA, which PostgreSQL 14 lacks; or NULL on failure. */
static struct db_result *read_published_schemas(const struct checker *checker, struct error *err)
{
    if (db_get_server_version(checker->db) < 150000)
        return db_query(checker->db, "SELECT WHERE false", DB_NO_ARGS, err);
    return db_query(checker->db,
                    "SELECT nspname FROM pg_publication p JOIN pg_publication_namespace"
                    " ON pnpubid = p.oid JOIN pg_namespace n ON n.oid = pnnspid WHERE pubname = $1",
                    DB_ARGS(checker->publication_name), err);
}

/* Returns true if the pipeline is meant to replicate `root`, whether or not it can. */
static bool is_table_selected(const struct checker *checker,
                              const struct publication_tree_node *root,
                              const struct db_result *schemas)
{
    const struct selection *options = &checker->request->selection;

    if (!selection_matches(options, root->schema, root->table))
        return false;
    if (!checker->is_scope_published)
        return !root->is_internal || !selection_is_rule(options);
    for (int row = 0; row < db_get_row_count(schemas); row++)
        if (strcmp(db_get_text(schemas, row, 0), root->schema) == 0)
            return true;
    return checker->publication.has_all_tables || root->has_listed_node ||
           recorded_selection_get_policy(&checker->plan.selection, root) >= POLICY_INCLUDE;
}

static void report_unlogged_table(struct checker *checker,
                                  const struct publication_tree_node *table)
{
    char *problem =
        mem_format("table %s is unlogged, so its changes are in no stream", table->name);
    char *fix = mem_format("ALTER TABLE %s SET LOGGED;", table->name);

    add_finding(checker, "unlogged tables", "warning", problem, fix);
    free(problem);
    free(fix);
}

static bool check_unlogged_tables(struct checker *checker, struct error *err)
{
    struct db_result *schemas = read_published_schemas(checker, err);
    size_t finding_count = checker->finding_count;

    if (!schemas)
        return false;
    FOR_EACH_ROOT (root, &checker->plan.tree)
        for (const struct publication_tree_node *node = root; node < root->end; node++)
            if (node->is_unlogged && is_table_selected(checker, root, schemas))
                report_unlogged_table(checker, node);
    if (checker->finding_count == finding_count)
        add_finding(checker, "unlogged tables", "ok", NULL, NULL);
    db_result_free(schemas);
    return true;
}

static void report_publication_option(struct checker *checker, const char *level,
                                      const char *problem, const char *options)
{
    struct buf fix = {0};

    buf_add_text(&fix, "ALTER PUBLICATION ");
    buf_add_identifier(&fix, checker->publication_name);
    buf_printf(&fix, " SET (%s);", options);
    add_finding(checker, "publication", level, problem, buf_get_text(&fix));
    buf_release(&fix);
}

static void report_all_tables_publication(struct checker *checker)
{
    struct buf fix = {0};

    buf_printf(&fix,
               "-- replace it with a table list, which loses no change:\n"
               "-- pgcdc-slot sync %s --all-tables",
               checker->request->name ? checker->request->name : "SLOT");
    if (checker->request->publication) {
        buf_add_text(&fix, " --publication ");
        buf_add_shell_word(&fix, checker->request->publication);
    }
    add_finding(
        checker, "publication", "warning",
        "it is FOR ALL TABLES, so UPDATE and DELETE fail on every new table that has no replica "
        "identity",
        buf_get_text(&fix));
    buf_release(&fix);
}

/* Checks the slot and its publication. A missing slot is no error: check runs before create. */
static bool check_slot(struct checker *checker, struct error *err)
{
    struct error slot_error = {0};
    struct slot slot = {0};

    if (checker->request->name && !slot_read(checker->db, checker->request->name, &slot, err))
        return false;

    bool must_publish = slot.exists || checker->request->publication;
    bool is_usable = (!slot.exists || slot.is_synced || slot_check_usable(&slot, &slot_error)) &&
                     (!must_publish || publication_require(checker->db, checker->publication_name,
                                                           &checker->publication, &slot_error));
    if (must_publish)
        add_finding(checker, "slot", is_usable ? "ok" : "error", slot_error.message,
                    slot_error.hint);
    error_clear(&slot_error);
    if (checker->publication.is_via_root)
        report_publication_option(checker, "warning",
                                  "through the root, the truncation of one partition is not sent",
                                  "publish_via_partition_root = false");
    if (checker->publication.exists && !checker->publication.has_all_actions)
        report_publication_option(
            checker, checker->request->allow_omitted_operations ? "warning" : "error",
            "its publish option omits operations, so a copy drifts, and pgcdc-stream "
            "needs --allow-omitted-operations",
            "publish = 'insert, update, delete, truncate'");
    if (checker->publication.has_all_tables && checker->publication.needs_identity)
        report_all_tables_publication(checker);
    return true;
}

static bool read_server_state(struct checker *checker, struct error *err)
{
    struct slot_request *request = checker->request;
    struct db_result *result = db_query(
        checker->db, "SELECT rolname FROM pg_roles WHERE rolname = coalesce($1, current_user)",
        DB_ARGS(request->role), err);

    if (!result)
        return false;
    checker->role = db_get_row_count(result) > 0 ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;
    db_result_free(result);
    if (!checker->role)
        return error_set(err, STATUS_LOCAL, "role \"%s\" does not exist", request->role);
    if (request->name || request->publication) {
        checker->publication_name =
            scope_find_publication(checker->db, request->name, request->publication, err);
        if (!checker->publication_name ||
            !publication_read(checker->db, checker->publication_name, &checker->publication, err))
            return false;
    }

    checker->is_scope_published = checker->publication.exists && !request->all_tables &&
                                  selection_is_unrestricted(&request->selection);
    if (!(checker->provider = provider_detect(checker->db, err)) ||
        !publication_plan_read_state(checker->db, checker->publication_name, request->role,
                                     &checker->plan, err))
        return false;
    publication_plan_compute(&checker->plan);
    return scope_read(checker->db, &request->selection,
                      checker->is_scope_published ? SCOPE_PUBLISHED : SCOPE_ANY,
                      checker->publication_name, &checker->tables, err);
}

bool slot_command_check(struct db *db, struct slot_request *request, struct error *err)
{
    struct checker checker = {.db = db, .request = request};
    bool ok = read_server_state(&checker, err) && check_slot(&checker, err) &&
              check_replica_identities(&checker, err) && check_unlogged_tables(&checker, err) &&
              (checker.publication.exists || run_rule(&checker, &PUBLISHING_RULE, err));

    if (ok)
        check_unpublished_tables(&checker);
    for (const struct check_rule *rule = CHECK_RULES; ok && rule->name; rule++)
        ok = run_rule(&checker, rule, err);
    if (ok)
        request->printer->print_findings(checker.findings, checker.finding_count);
    if (ok && checker.error_count > 0)
        ok = error_set(err, STATUS_PERMANENT, "%zu problem%s would stop a pipeline",
                       checker.error_count, checker.error_count == 1 ? "" : "s");
    free(checker.role);
    free(checker.publication_name);
    publication_plan_release(&checker.plan);
    scope_release(&checker.tables);
    free(checker.findings);
    arena_release(&checker.finding_texts);
    return ok;
}
