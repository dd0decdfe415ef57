/* The SQL statements that a dialect renders for the steps of a migration. */
#ifndef PGCDC_TARGET_SQL_DDL_SCRIPT_H
#define PGCDC_TARGET_SQL_DDL_SCRIPT_H

#include "base/buf.h"

struct ddl_step;

struct ddl_statement {
    const struct ddl_step *step; /* from which sql_run_plan() rendered it; or NULL */
    /* The SQL, without a final semicolon. Each further one is tried if the target rejects the last.
     */
    char **alternatives;
    size_t alternative_count;
    bool is_optional;     /* the script continues if the target rejects every alternative */
    bool is_prerequisite; /* it must be committed before the other statements run */
};

/* A zeroed script is empty. */
struct ddl_script {
    struct ddl_statement *statements;
    size_t statement_count;
    size_t statement_capacity;
};

/* These three functions steal `sql`. */

/* Appends a statement. */
void ddl_script_add(struct ddl_script *script, char *sql);
/* Appends a statement with `is_prerequisite`, unless the script already has it. */
void ddl_script_add_prerequisite(struct ddl_script *script, char *sql);
/* Adds an alternative to the last statement. */
void ddl_script_add_alternative(struct ddl_script *script, char *sql);
/* Sets `is_optional` on the last statement. */
void ddl_script_make_optional(struct ddl_script *script);

/* Returns the statements, prerequisites first, each as "\n  SQL;". The caller frees the text. */
char *ddl_script_format(const struct ddl_script *script);
/* Frees the statements, and leaves `script` empty. */
void ddl_script_release(struct ddl_script *script);

#endif
