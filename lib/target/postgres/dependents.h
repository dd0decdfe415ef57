/* Suspends the views, triggers, rules, policies and generated columns that block a column change.
 */
#ifndef PGCDC_TARGET_POSTGRES_DEPENDENTS_H
#define PGCDC_TARGET_POSTGRES_DEPENDENTS_H

#include "target/postgres/connection.h"
#include "target/sql/migration_planner.h"

/* An SQL expression for the statement that grants a row of aclexplode(). */
#define SQL_GRANT(object, column)                                                \
    "format('GRANT %s%s ON %s TO %s%s', privilege_type, " column ", " object "," \
    " coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),"                    \
    " CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)"

/* Suspends the objects that use the column that `step` of `plan` drops or retypes. `table` is the
 * quoted name of the table that defines the column. */
bool dependents_suspend(struct target_connection *connection, const struct migration_plan *plan,
                        const struct ddl_step *step, const char *table, struct error *err);
/* Suspends the views, triggers, rules and policies that use the quoted `table`, which has `schema`.
 */
bool dependents_suspend_all(struct target_connection *connection, const struct table_schema *schema,
                            const char *table, const char *label, struct error *err);

#endif
