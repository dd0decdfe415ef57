/* Collects and formats the SQL statements of a migration. */
#include "target/sql/ddl_script.h"

#include <stdlib.h>

#include "base/invariant.h"

static struct ddl_statement *get_last_statement(struct ddl_script *script)
{
    ASSERT(script->statement_count > 0);
    return &script->statements[script->statement_count - 1];
}

void ddl_script_add_alternative(struct ddl_script *script, char *sql)
{
    struct ddl_statement *statement = get_last_statement(script);

    statement->alternatives =
        mem_resize(statement->alternatives, statement->alternative_count + 1, sizeof(char *));
    statement->alternatives[statement->alternative_count++] = sql;
}

void ddl_script_add(struct ddl_script *script, char *sql)
{
    script->statements = mem_grow(script->statements, &script->statement_capacity,
                                  script->statement_count + 1, sizeof *script->statements);
    script->statements[script->statement_count++] = (struct ddl_statement){0};
    ddl_script_add_alternative(script, sql);
}

void ddl_script_add_prerequisite(struct ddl_script *script, char *sql)
{
    for (size_t i = 0; i < script->statement_count; i++) {
        if (strcmp(script->statements[i].alternatives[0], sql) == 0) {
            free(sql);
            return;
        }
    }
    ddl_script_add(script, sql);
    get_last_statement(script)->is_prerequisite = true;
}

void ddl_script_make_optional(struct ddl_script *script)
{
    get_last_statement(script)->is_optional = true;
}

/* Appends the statements whose `is_prerequisite` has this value. */
static void format_statements(const struct ddl_script *script, bool is_prerequisite,
                              struct buf *text)
{
    for (size_t i = 0; i < script->statement_count; i++)
        if (script->statements[i].is_prerequisite == is_prerequisite)
            buf_printf(text, "\n  %s;", script->statements[i].alternatives[0]);
}

char *ddl_script_format(const struct ddl_script *script)
{
    struct buf text = {0};

    format_statements(script, true, &text);
    format_statements(script, false, &text);
    return buf_detach(&text);
}

void ddl_script_release(struct ddl_script *script)
{
    for (size_t i = 0; i < script->statement_count; i++) {
        for (size_t k = 0; k < script->statements[i].alternative_count; k++)
            free(script->statements[i].alternatives[k]);
        free(script->statements[i].alternatives);
    }
    free(script->statements);
    *script = (struct ddl_script){0};
}
