#include "base/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "base/wait.h"

enum { EXIT_POLL_INTERVAL_MS = 2 };

static size_t count_entries(char *const *entries)
{
    size_t count = 0;

    while (entries && entries[count])
        count++;
    return count;
}

static bool is_replaced(const char *entry, char *const *variables)
{
    for (size_t i = 0; variables && variables[i]; i++)
        if (strncmp(entry, variables[i], strcspn(variables[i], "=") + 1) == 0)
            return true;
    return false;
}

/* Returns an array, which the caller frees, of borrowed entries. */
static char **build_environment(char *const *variables)
{
    size_t count = count_entries(variables);
    char **environment = mem_alloc_zeroed(count + count_entries(environ) + 1, sizeof *environment);

    for (size_t i = 0; i < count; i++)
        environment[i] = variables[i];
    for (size_t i = 0; environ[i]; i++)
        if (!is_replaced(environ[i], variables))
            environment[count++] = environ[i];
    return environment;
}

/* Starts the program in a new process group, with none of this thread's blocked signals. */
static bool spawn_process(const struct subprocess *process, pid_t *pid, struct error *err)
{
    char **environment = build_environment(process->variables);
    posix_spawn_file_actions_t file_actions;
    posix_spawnattr_t attributes;
    sigset_t signals;

    posix_spawn_file_actions_init(&file_actions);
    posix_spawn_file_actions_addopen(&file_actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&file_actions, process->stdout_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&file_actions, process->stderr_fd, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    int spawn_errno = posix_spawnp(pid, process->argv[0], &file_actions, &attributes,
                                   (char *const *)process->argv, environment);

    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&file_actions);
    free(environment);
    errno = spawn_errno;
    return !spawn_errno || error_errno(err, "could not run %s", process->name);
}

static bool is_file_larger(int fd, int64_t size)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_size > size;
}

static bool check_output_size(const struct subprocess *process, struct error *err)
{
    int64_t limit = process->max_output_size;

    return !limit ||
           !(is_file_larger(process->stdout_fd, limit) ||
             is_file_larger(process->stderr_fd, limit)) ||
           error_set(err, STATUS_LOCAL, "%s printed more than %" PRId64 " bytes", process->name,
                     limit);
}

static bool check_timeout(const struct subprocess *process, int64_t start_ms, struct error *err)
{
    return !process->timeout_ms || clock_get_monotonic_ms() - start_ms < process->timeout_ms ||
           error_set(err, STATUS_RETRY, "%s timed out after %s", process->name,
                     format_duration(process->timeout_ms).text);
}

bool subprocess_run(const struct subprocess *process, int *wait_status, struct error *err)
{
    int64_t start_ms = clock_get_monotonic_ms();
    pid_t pid = 0;
    pid_t exited_pid;

    /* If SIGCHLD is inherited as ignored, waitpid() cannot return a child's status. */
    signal(SIGCHLD, SIG_DFL);
    if (!spawn_process(process, &pid, err))
        return false;
    while ((exited_pid = waitpid(pid, wait_status, WNOHANG)) == 0) {
        if (!check_timeout(process, start_ms, err) || !check_output_size(process, err) ||
            !wait_sleep(EXIT_POLL_INTERVAL_MS, err)) {
            kill(-pid, SIGKILL);
            waitpid(pid, NULL, 0);
            return false;
        }
    }
    return exited_pid > 0 ? check_output_size(process, err)
                          : error_errno(err, "could not wait for %s", process->name);
}
