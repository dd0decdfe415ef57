/* Starts the command as a child process, and waits for it. */
#include "target/command/process.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child_log.h"
#include "base/log.h"
#include "base/wait.h"

/* Starts the command with `input_fd` as its standard input, and `stderr_fd` as its stderr. */
static bool spawn_command(const struct command_options *options, int input_fd, int stderr_fd,
                          pid_t *pid, struct error *err)
{
    char *const *argv = options->argv;
    posix_spawn_file_actions_t file_actions;
    posix_spawnattr_t attributes;
    sigset_t default_signals;

    posix_spawn_file_actions_init(&file_actions);
    posix_spawn_file_actions_adddup2(&file_actions, input_fd, STDIN_FILENO);
    if (stderr_fd != STDERR_FILENO)
        posix_spawn_file_actions_adddup2(&file_actions, stderr_fd, STDERR_FILENO);
    if (options->sink.reply == REPLY_STDOUT)
        posix_spawn_file_actions_adddup2(&file_actions, STDERR_FILENO, STDOUT_FILENO);
    sigemptyset(&default_signals);
    sigaddset(&default_signals, SIGPIPE);
    sigaddset(&default_signals, SIGXFSZ);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &default_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

    int spawn_errno = posix_spawnp(pid, argv[0], &file_actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&file_actions);
    errno = spawn_errno;
    return !spawn_errno || error_errno(err, "could not run \"%s\"", argv[0]);
}

/* Sends TERM, then KILL after a timeout. It cannot use wait_sleep(), which fails after a signal. */
static void terminate_child(pid_t pid)
{
    enum { TERM_TIMEOUT_MS = 5000, POLL_INTERVAL_MS = 10 };
    int64_t deadline_ms = clock_get_monotonic_ms() + TERM_TIMEOUT_MS;

    kill(pid, SIGTERM);
    while (clock_get_monotonic_ms() < deadline_ms) {
        if (waitpid(pid, NULL, WNOHANG) != 0)
            return;
        poll(NULL, 0, POLL_INTERVAL_MS);
    }
    log_warning("the command did not exit within %d s of TERM; sending KILL",
                TERM_TIMEOUT_MS / 1000);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

/*
 * Waits for the child `pid`, and sets its wait status. Fails after a stop signal whatever that
 * status is, since the signal may have kept the child from processing its batch. `log` may be NULL.
 */
static bool wait_for_child(pid_t pid, struct child_log *log, int *status, struct error *err)
{
    enum { MAX_POLL_INTERVAL_MS = 50 };
    int64_t start_ms = clock_get_monotonic_ms();
    pid_t exited_pid;

    while ((exited_pid = waitpid(pid, status, WNOHANG)) == 0) {
        int64_t interval_ms = 1 + (clock_get_monotonic_ms() - start_ms) / 16;

        if (log)
            child_log_forward(log, "notice", false);
        if (!wait_sleep(interval_ms < MAX_POLL_INTERVAL_MS ? interval_ms : MAX_POLL_INTERVAL_MS,
                        err)) {
            terminate_child(pid);
            return false;
        }
    }
    return exited_pid > 0 ? signals_check(err) : error_errno(err, "could not wait for the command");
}

bool process_run_command(const struct command_options *options, int input_fd, int *wait_status,
                         struct error *err)
{
    pid_t pid = 0;

    if (!log_is_json())
        return spawn_command(options, input_fd, STDERR_FILENO, &pid, err) &&
               wait_for_child(pid, NULL, wait_status, err);

    struct child_log log;
    bool ok = child_log_init(&log, err) && spawn_command(options, input_fd, log.fd, &pid, err) &&
              wait_for_child(pid, &log, wait_status, err);

    child_log_forward(&log, "notice", true);
    child_log_release(&log);
    return ok;
}
