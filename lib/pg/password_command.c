#include "pg/password_command.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "base/child_log.h"
#include "base/subprocess.h"

enum {
    MAX_OUTPUT_SIZE = 65536,
    MAX_DETAIL_LENGTH = 1000,
    /* The exit statuses of the shell itself. */
    SHELL_NOT_EXECUTABLE = 126,
    SHELL_NOT_FOUND = 127,
};

static char *format_variable(const char *name, const char *value)
{
    return mem_format("%s=%s", name, value ? value : "");
}

static bool run_shell(const char *command, const struct password_request *request, int stdout_fd,
                      int stderr_fd, int *wait_status, struct error *err)
{
    char *variables[] = {
        format_variable("PGHOST", request->host),
        format_variable("PGPORT", request->port),
        format_variable("PGUSER", request->user),
        format_variable("PGDATABASE", request->dbname),
        NULL,
    };
    struct subprocess process = {
        .name = "the password command",
        .argv = (const char *const[]){"/bin/sh", "-c", command, NULL},
        .variables = variables,
        .stdout_fd = stdout_fd,
        .stderr_fd = stderr_fd,
        .timeout_ms = request->timeout_ms,
        .max_output_size = MAX_OUTPUT_SIZE,
    };
    bool ok = subprocess_run(&process, wait_status, err);

    for (size_t i = 0; i < COUNT_OF(variables); i++)
        free(variables[i]);
    return ok;
}

static bool check_result(int wait_status, const char *password, struct error *err)
{
    int exit_status = WEXITSTATUS(wait_status);
    bool is_shell_error = exit_status == SHELL_NOT_EXECUTABLE || exit_status == SHELL_NOT_FOUND;

    if (WIFSIGNALED(wait_status))
        return error_set(err, STATUS_RETRY, "the password command was killed by signal %d",
                         WTERMSIG(wait_status));
    if (exit_status)
        return error_set(err, is_shell_error ? STATUS_LOCAL : STATUS_RETRY,
                         "the password command exited with status %d", exit_status);
    return *password || error_set(err, STATUS_RETRY, "the password command printed no password");
}

/* Makes the end of the command's stderr the detail of `err`, unless the command has printed
 * a password, which a trace on stderr may repeat. */
static void add_stderr_detail(struct buf *text, const char *password, struct error *err)
{
    while (text->len && text->data[text->len - 1] == '\n')
        text->len--;
    if (text->len > MAX_DETAIL_LENGTH)
        buf_remove_prefix(text, text->len - MAX_DETAIL_LENGTH);
    if (text->len && !*password)
        error_detail(err, "%s", buf_get_text(text));
}

char *password_command_run(const char *command, const struct password_request *request,
                           struct error *err)
{
    struct child_log output = {.fd = -1};
    struct child_log errors = {.fd = -1};
    int wait_status = 0;
    char *password = NULL;

    if (child_log_init(&output, err) && child_log_init(&errors, err)) {
        bool has_exited = run_shell(command, request, output.fd, errors.fd, &wait_status, err);

        child_log_read(&output);
        child_log_read(&errors);

        const char *text = buf_get_text(&output.text);
        password = mem_copy_span(text, strcspn(text, "\r\n"));
        if (!has_exited || !check_result(wait_status, password, err)) {
            add_stderr_detail(&errors.text, password, err);
            error_context(err, "could not get the password of user \"%s\"",
                          request->user ? request->user : "");
            free(password);
            password = NULL;
        }
    }
    child_log_release(&output);
    child_log_release(&errors);
    return password;
}
