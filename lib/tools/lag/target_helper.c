#include "tools/lag/target_helper.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "apply/feed_position.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics/status_file.h"
#include "base/server_url.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/server.h"

enum { EXIT_POLL_MS = 2 };

static bool split_server_url(struct target_helper *helper, const char *url, struct error *err)
{
    const char *scheme = helper->program->uri_prefix;
    const char *variable = helper->program->password_variable;
    struct server_url server = {.url = url, .option_name = "--target"};
    bool ok = server_url_resolve(&server, variable, err);
    const char *user = url + strlen(scheme);
    size_t user_length = server.user ? (size_t)(strrchr(user, '@') - user) : 0;

    if (strcspn(user, ":") < user_length)
        user_length = strcspn(user, ":");

    helper->label = mem_format("%s%s", scheme, server.address);
    helper->url = mem_format("%s%.*s%s%s", scheme, (int)user_length, user, user_length ? "@" : "",
                             server.address);
    if (server.password)
        setenv(variable, server.password, true);
    server_url_release(&server);
    return ok;
}

bool target_helper_init(struct target_helper *helper, const char *target, struct error *err)
{
    if (!target_program_find(target, &helper->program, err))
        return false;
    if (!helper->program)
        return true;
    if (helper->program->password_variable)
        return split_server_url(helper, target, err);

    const char *authority = strstr(target, "://");
    if (authority && authority[strlen("://")] != '/' && strchr(authority, '@') &&
        strchr(authority + 1, ':'))
        return error_set(err, STATUS_LOCAL,
                         "this kind of --target takes no credentials in its URL");
    helper->url = mem_copy_text(target);
    helper->label = mem_copy_text(target);
    return true;
}

void target_helper_release(struct target_helper *helper)
{
    free(helper->url);
    free(helper->label);
}

/* Runs in the child process. The program must not outlive pgcdc-lag's own timeout. */
static _Noreturn void exec_helper(const struct target_helper *helper, int stdout_fd, int stderr_fd)
{
    const char **argv = mem_alloc_zeroed(helper->options.count + 5, sizeof *argv);
    struct error err = {0};

    argv[1] = "--" SHOW_POSITIONS_OPTION_NAME;
    argv[2] = "--dbname";
    argv[3] = helper->url;
    for (size_t i = 0; i < helper->options.count; i++)
        argv[4 + i] = helper->options.items[i];
    setenv(LOG_FORMAT_VARIABLE, "plain", true);  /* set_helper_error() parses the log */
    setenv(STATUS_DIRECTORY_VARIABLE, "", true); /* it is not a stage of a pipeline */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(stdout_fd, STDOUT_FILENO);
    dup2(stderr_fd, STDERR_FILENO);
    target_program_replace_process(helper->program, (char **)argv, &err);
    free(argv);
    _exit(error_report(&err));
}

static bool wait_for_exit(pid_t pid, int64_t timeout_ms, int *status, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;

    while (waitpid(pid, status, WNOHANG) == 0) {
        if (clock_get_monotonic_ms() >= deadline_ms)
            error_set(err, STATUS_RETRY, "timed out after %s", format_duration(timeout_ms).text);
        else if (wait_sleep(EXIT_POLL_MS, err))
            continue;
        kill(pid, SIGKILL);
        /* A process that is blocked on a network file system may not exit at once. */
        for (int i = 0; i < 100 && waitpid(pid, status, WNOHANG) == 0; i++)
            usleep(EXIT_POLL_MS * 1000);
        return false;
    }
    return true;
}

static bool read_whole_file(int fd, struct buf *out, struct error *err)
{
    char *path = mem_format("/proc/self/fd/%d", fd);
    bool ok = file_read(path, out, err);

    free(path);
    return ok;
}

/* Returns what follows the first `tag` in `log` on its line, or NULL. The caller frees it. */
static char *copy_log_text(const char *log, const char *tag)
{
    const char *text = log ? strstr(log, tag) : NULL;

    return text ? mem_copy_span(text + strlen(tag), strcspn(text + strlen(tag), "\n")) : NULL;
}

/* Sets `err` to the error that the program logged before it ended with the wait `status`. */
static bool set_helper_error(const struct target_helper *helper, int status, const char *log,
                             struct error *err)
{
    const char *report = strstr(log, ": error: ");
    char *message = copy_log_text(report, ": error: ");
    bool has_status = message && WIFEXITED(status) && WEXITSTATUS(status) <= STATUS_PERMANENT;

    if (has_status)
        error_set(err, (enum status)WEXITSTATUS(status), "%s", message);
    else
        error_set(err, STATUS_RETRY, "%s ended abnormally, with wait status %d: %.*s",
                  helper->program->name, status, (int)strcspn(log, "\n"), log);
    err->detail = copy_log_text(report, ": detail: ");
    err->hint = copy_log_text(report, ": hint: ");
    free(message);
    return false;
}

static bool run_helper(const struct target_helper *helper, int64_t timeout_ms, struct buf *output,
                       struct error *err)
{
    int stdout_fd = memfd_create("stdout", MFD_CLOEXEC);
    int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
    pid_t pid = stdout_fd >= 0 && stderr_fd >= 0 ? fork() : -1;
    struct buf log = {0};
    int status = 0;

    if (pid == 0)
        exec_helper(helper, stdout_fd, stderr_fd);

    bool ok = (pid > 0 || error_errno(err, "could not run %s", helper->program->name)) &&
              wait_for_exit(pid, timeout_ms, &status, err) &&
              read_whole_file(status ? stderr_fd : stdout_fd, status ? &log : output, err) &&
              (!status || set_helper_error(helper, status, buf_get_text(&log), err));

    if (stdout_fd >= 0)
        close(stdout_fd);
    if (stderr_fd >= 0)
        close(stderr_fd);
    buf_release(&log);
    return ok;
}

/* Adds `position` to `list`. Of several feeds of one slot, the most advanced one stays. */
static void add_progress(struct feed_progress_list *list, const struct feed_position *position)
{
    int64_t age_ms = clock_get_wall_ms() - position->heartbeat_ms;
    size_t index = 0;

    while (index < list->count && strcmp(list->items[index].slot_name, position->slot_name) != 0)
        index++;
    if (index == list->count) {
        list->items = mem_resize(list->items, ++list->count, sizeof *list->items);
        list->items[index].slot_name = mem_copy_text(position->slot_name);
    } else if (list->items[index].position >= position->lsn) {
        return;
    }
    list->items[index].position = position->lsn;
    list->items[index].heartbeat_age_ms = !position->heartbeat_ms ? -1 : age_ms > 0 ? age_ms : 0;
}

bool target_helper_read_progress(const struct target_helper *helper, struct db *source,
                                 int64_t timeout_ms, struct feed_progress_list *list,
                                 struct error *err)
{
    struct server_identity identity = {0};
    struct buf output = {0};
    bool ok = server_read_identity(source, NULL, &identity, err) &&
              (run_helper(helper, timeout_ms, &output, err) ||
               error_context(err, "could not read the target's position"));

    *list = (struct feed_progress_list){0};
    for (struct span rest = buf_get_span(&output), line; ok && span_consume_line(&rest, &line);) {
        struct feed_position position;

        ok = feed_position_parse(&position, line, err);
        if (ok && nullable_text_equals(position.system_id, identity.system_id))
            add_progress(list, &position);
        feed_position_release(&position);
    }
    buf_release(&output);
    server_identity_release(&identity);
    return ok;
}
