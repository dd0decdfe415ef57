/* Dispatches pgcdc-apply to the program that implements the kind of target in -d. */
#ifndef PGCDC_APPLY_TARGET_PROGRAM_H
#define PGCDC_APPLY_TARGET_PROGRAM_H

#include "base/error.h"

struct target_program {
    const char *uri_prefix;
    const char *name; /* NULL for PostgreSQL, which pgcdc-apply implements itself */
    const char *library;
    const char *password_variable; /* NULL if its URL has no credentials */
};

/* Sets *found to the program for `dbname`, or to NULL for PostgreSQL. Fails on an unknown scheme.
 */
bool target_program_find(const char *dbname, const struct target_program **found,
                         struct error *err);
/* Executes `program` from this executable's directory, or else from PATH. Returns only on failure.
 */
bool target_program_replace_process(const struct target_program *program, char **argv,
                                    struct error *err);

/*
 * Executes the program for the target that -d names. Call it before cli_parse(), as each program
 * has its own options. Returns true if the target is PostgreSQL, and false if no program can run.
 */
bool target_program_exec(int argc, char **argv, struct error *err);

#endif
