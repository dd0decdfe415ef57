/* Finds the URI scheme of -d, and executes the program that implements it. */
#include "apply/target_program.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

static const struct target_program TARGET_PROGRAMS[] = {
    {"postgresql://", NULL, NULL, NULL},
    {"postgres://", NULL, NULL, NULL},
    {"sqlite:", "pgcdc-apply-sqlite", "libsqlite3", NULL},
    {"clickhouse+http://", "pgcdc-apply-clickhouse", "libcurl", "CLICKHOUSE_PASSWORD"},
    {"clickhouse+https://", "pgcdc-apply-clickhouse", "libcurl", "CLICKHOUSE_PASSWORD"},
    {"delta:", "pgcdc-apply-delta", "libzstd with libcurl", NULL},
    {"delta+s3://", "pgcdc-apply-delta", "libzstd with libcurl", NULL},
    {"redis://", "pgcdc-apply-redis", "hiredis", "REDISCLI_AUTH"},
    {"rediss://", "pgcdc-apply-redis", "hiredis", "REDISCLI_AUTH"},
    {"opensearch+http://", "pgcdc-apply-opensearch", "libcurl", "OPENSEARCH_PASSWORD"},
    {"opensearch+https://", "pgcdc-apply-opensearch", "libcurl", "OPENSEARCH_PASSWORD"},
};

/* Returns the value of the last -d option, in any form that getopt_long() accepts; or "". */
static const char *find_dbname_option(int argc, char **argv)
{
    const char *dbname = "";

    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        const char *word = argv[i];
        size_t name_length = strcspn(word, "=");
        size_t flags_length = word[0] == '-' ? 1 + strspn(word + 1, "vwW") : 0;

        if (name_length > 2 && strncmp(word, "--dbname", name_length) == 0)
            dbname = word[name_length] ? word + name_length + 1 : argv[++i];
        else if (flags_length && word[flags_length] == 'd')
            dbname = word[flags_length + 1] ? word + flags_length + 1 : argv[++i];
    }
    return dbname ? dbname : "";
}

bool target_program_replace_process(const struct target_program *program, char **argv,
                                    struct error *err)
{
    char *own_path = realpath("/proc/self/exe", NULL);
    char *sibling_path = own_path ? mem_format("%s/%s", dirname(own_path), program->name) : NULL;

    argv[0] = (char *)program->name;
    if (sibling_path)
        execv(sibling_path, argv);
    free(sibling_path);
    free(own_path);
    execvp(program->name, argv);
    error_errno(err, "could not run %s", program->name);
    return error_hint(err, "It is a separate program, which is built where %s is installed.",
                      program->library);
}

bool target_program_find(const char *dbname, const struct target_program **found, struct error *err)
{
    size_t scheme_length = strspn(dbname, "abcdefghijklmnopqrstuvwxyz0123456789+");

    *found = NULL;
    for (size_t i = 0; i < COUNT_OF(TARGET_PROGRAMS); i++) {
        const struct target_program *program = &TARGET_PROGRAMS[i];

        if (strncmp(dbname, program->uri_prefix, strlen(program->uri_prefix)) == 0) {
            *found = program->name ? program : NULL;
            return true;
        }
    }
    if (strncmp(dbname + scheme_length, "://", 3) != 0)
        return true;
    /* Passed on as a database name, the URI and its password would appear in the server's error. */
    error_set(err, STATUS_LOCAL, "unknown kind of target \"%.*s\"", (int)scheme_length, dbname);
    return error_hint(err, "Give a PostgreSQL database, sqlite:FILE, redis://HOST or "
                           "opensearch+http://HOST.");
}

bool target_program_exec(int argc, char **argv, struct error *err)
{
    const struct target_program *program;

    return target_program_find(find_dbname_option(argc, argv), &program, err) &&
           (!program || target_program_replace_process(program, argv, err));
}
