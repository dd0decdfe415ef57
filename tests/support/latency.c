/*
 * Commits numbered rows at a steady rate, and measures the time until each is visible on a target.
 */
#include <libpq-fe.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/cli.h"

/* The interval between polls leaves the CPU to the programs that are being measured. */
enum { POLL_INTERVAL_US = 100, TIMEOUT_MS = 60000 };

static const char *source = "";
static const char *target = "";
static int64_t rate = 500;
static int64_t transaction_count = 5000;

static const struct cli_option options[] = {
    OPT_TEXT(0, "source", "CONNINFO", &source, "insert into the table \"beats\" here"),
    OPT_TEXT(0, "target", "CONNINFO", &target, "poll for the rows here"),
    OPT_COUNT(0, "rate", &rate, 1, 100000, "transactions a second"),
    OPT_COUNT(0, "count", &transaction_count, 1, 10000000, "transactions in all"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "prints the median and 99th percentile of a replica's delay, in ms.",
    .usage = "--source=CONNINFO --target=CONNINFO [OPTION]...",
    .options = options,
};

static double get_clock_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static PGresult *check_result(PGconn *conn, PGresult *result)
{
    if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK) {
        fputs(PQerrorMessage(conn), stderr);
        exit(STATUS_RETRY);
    }
    return result;
}

static PGconn *connect_and_prepare(const char *conninfo, const char *statement)
{
    PGconn *conn = PQconnectdb(conninfo);

    PQclear(check_result(conn, PQexec(conn, "SET enable_seqscan = off")));
    PQclear(check_result(conn, PQprepare(conn, "", statement, 0, NULL)));
    return conn;
}

static void *write_rows(void *times)
{
    double *commit_times_ms = times;
    PGconn *conn = connect_and_prepare(source, "INSERT INTO beats VALUES ($1)");
    double start = get_clock_ms();

    for (int64_t i = 0; i < transaction_count; i++) {
        double delay_ms = start + (double)i * 1e3 / (double)rate - get_clock_ms();
        char id[24];

        if (delay_ms > 0)
            usleep((useconds_t)(delay_ms * 1e3));
        snprintf(id, sizeof id, "%" PRId64, i + 1);
        PQclear(
            check_result(conn, PQexecPrepared(conn, "", 1, (const char *[]){id}, NULL, NULL, 0)));
        commit_times_ms[i] = get_clock_ms();
    }
    PQfinish(conn);
    return NULL;
}

static void poll_target_rows(PGconn *conn, double *arrival_times_ms)
{
    double last_progress_ms = get_clock_ms();

    for (int64_t arrived_count = 0; arrived_count < transaction_count; usleep(POLL_INTERVAL_US)) {
        PGresult *result = check_result(conn, PQexecPrepared(conn, "", 0, NULL, NULL, NULL, 0));
        int64_t max_id = strtoll(PQgetvalue(result, 0, 0), NULL, 10);
        double now = get_clock_ms();

        PQclear(result);
        for (; arrived_count < max_id && arrived_count < transaction_count; arrived_count++)
            arrival_times_ms[arrived_count] = last_progress_ms = now;
        if (now - last_progress_ms > TIMEOUT_MS) {
            fputs("timed out waiting for the next row on the target\n", stderr);
            exit(STATUS_RETRY);
        }
    }
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
    pthread_t writer;

    cli_parse(&program, argc, argv);

    double *commit_times_ms = mem_resize(NULL, (size_t)transaction_count, sizeof *commit_times_ms);
    double *delays = mem_resize(NULL, (size_t)transaction_count, sizeof *delays);
    PGconn *conn = connect_and_prepare(target, "SELECT max(id) FROM beats");
    if (pthread_create(&writer, NULL, write_rows, commit_times_ms))
        mem_exit_out_of_memory();
    poll_target_rows(conn, delays);
    pthread_join(writer, NULL);
    for (int64_t i = 0; i < transaction_count; i++)
        delays[i] -= commit_times_ms[i];
    qsort(delays, (size_t)transaction_count, sizeof *delays, compare_doubles);
    printf("%.3f %.3f\n", delays[transaction_count / 2], delays[transaction_count * 99 / 100]);
    PQfinish(conn);
    free(commit_times_ms);
    free(delays);
    return 0;
}
