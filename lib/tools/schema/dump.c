/* Runs pg_dump and pg_restore on anonymous files, which no crash can leave behind. */
#include "tools/schema/dump.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/child_log.h"
#include "base/file.h"
#include "base/subprocess.h"
#include "pg/client_environment.h"
#include "tools/schema/restore_output.h"

#define INSTALL_HINT "Install the client programs of PostgreSQL %d or later, first on the PATH."

struct fd_path {
    char text[sizeof "/dev/fd/2147483647"];
};

static struct fd_path format_fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof path.text, "/dev/fd/%d", fd);
    return path;
}

/* Returns a file with `contents` that child processes inherit, or -1 on failure. */
static int create_anonymous_file(struct span contents, struct error *err)
{
    int fd = memfd_create("pgcdc-schema", 0);

    if (fd < 0) {
        error_fill_errno(err, "could not create a temporary file");
    } else if (!file_write(fd, contents, "a temporary file", err)) {
        close(fd);
        fd = -1;
    }
    return fd;
}

/* Runs `argv` with its standard output on `output_fd`, and logs its stderr. */
static bool run_program(const char *const *argv, char *const *variables, int output_fd,
                        struct error *err)
{
    struct child_log log;
    int wait_status = 0;
    bool ok =
        child_log_init(&log, err) && subprocess_run(&(struct subprocess){.name = argv[0],
                                                                         .argv = argv,
                                                                         .variables = variables,
                                                                         .stdout_fd = output_fd,
                                                                         .stderr_fd = log.fd},
                                                    &wait_status, err);

    child_log_forward(&log, "warning", true);
    child_log_release(&log);
    return ok && (wait_status == 0 || error_set(err, STATUS_LOCAL, "%s failed", argv[0]));
}

static bool read_program_output(const char *const *argv, struct buf *output, struct error *err)
{
    int fd = create_anonymous_file((struct span){"", 0}, err);

    if (fd < 0)
        return false;

    bool ok = run_program(argv, NULL, fd, err) && file_read(format_fd_path(fd).text, output, err);

    close(fd);
    return ok;
}

static bool check_program_version(const char *program, int source_major, struct error *err)
{
    struct buf output = {0};
    bool ok = read_program_output((const char *const[]){program, "--version", NULL}, &output, err);
    const char *text = buf_get_text(&output);
    long major = strtol(text + strcspn(text, "0123456789"), NULL, 10);

    buf_release(&output);
    if (ok && major < source_major)
        ok = error_set(err, STATUS_LOCAL, "%s %ld is too old for the source, PostgreSQL %d",
                       program, major, source_major);
    return ok || error_hint(err, INSTALL_HINT, source_major);
}

/* Without tables, pg_dump needs no privilege on them and takes no lock. */
static bool run_pg_dump(const struct db *source, int service_fd, int archive_fd, struct error *err)
{
    static const char *const ARGV[] = {
        "pg_dump",
        "--format=custom",
        "--schema-only",
        "--exclude-table=*.*",
        "--no-publications",
        "--no-subscriptions",
        "--encoding=UTF8",
        "--no-password",
        NULL,
    };
    char *password = db_fetch_password(source, err);

    if (!password)
        return false;

    char *variables[] = {
        mem_format("PGSERVICE=%s", CLIENT_SERVICE_NAME),
        mem_format("PGSERVICEFILE=%s", format_fd_path(service_fd).text),
        mem_format("PGPASSWORD=%s", password),
        NULL,
    };
    bool ok = run_program(ARGV, variables, archive_fd, err);

    for (size_t i = 0; i < COUNT_OF(variables); i++)
        free(variables[i]);
    free(password);
    return ok;
}

bool schema_dump_check_programs(const struct db *source, struct error *err)
{
    int source_major = db_get_server_version(source) / 10000;

    return check_program_version("pg_dump", source_major, err) &&
           check_program_version("pg_restore", source_major, err);
}

bool schema_dump_open(struct schema_dump *dump, struct db *source, struct error *err)
{
    if (dump->is_open)
        return true;
    if (!schema_dump_check_programs(source, err))
        return false;
    dump->archive_fd = create_anonymous_file((struct span){"", 0}, err);
    dump->is_open = dump->archive_fd >= 0;
    if (!dump->is_open)
        return false;

    struct buf service_file = {0};

    db_add_service_file(source, &service_file);

    int service_fd = create_anonymous_file(buf_get_span(&service_file), err);
    struct fd_path archive = format_fd_path(dump->archive_fd);
    bool ok = service_fd >= 0 && run_pg_dump(source, service_fd, dump->archive_fd, err) &&
              read_program_output((const char *const[]){"pg_restore", "--list", archive.text, NULL},
                                  &dump->contents, err);

    if (service_fd >= 0)
        close(service_fd);
    buf_release(&service_file);
    return ok;
}

bool schema_dump_add_create_sql(struct schema_dump *dump, const struct schema_object *object,
                                struct buf *sql, struct error *err)
{
    struct span entry = restore_list_find_entry(buf_get_text(&dump->contents),
                                                object->address.class_oid, object->address.oid);

    if (!entry.len)
        return error_set(err, STATUS_RETRY, "%s changed while pg_dump read the source",
                         object->name);

    int list_fd = create_anonymous_file(entry, err);

    if (list_fd < 0)
        return false;

    struct fd_path list = format_fd_path(list_fd);
    struct fd_path archive = format_fd_path(dump->archive_fd);
    struct buf script = {0};
    bool ok =
        read_program_output((const char *const[]){"pg_restore", "--no-owner", "--file=-",
                                                  "--use-list", list.text, archive.text, NULL},
                            &script, err);

    buf_add_span(sql, restore_script_get_body(buf_get_text(&script)));
    buf_release(&script);
    close(list_fd);
    return ok && (sql->len > 0 ||
                  error_set(err, STATUS_LOCAL, "pg_restore printed no SQL for %s", object->name));
}

void schema_dump_release(struct schema_dump *dump)
{
    if (dump->is_open)
        close(dump->archive_fd);
    buf_release(&dump->contents);
    *dump = (struct schema_dump){0};
}
