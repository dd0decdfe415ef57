# shellcheck shell=bash
# Sizes, times and memory.

calculate() { awk "BEGIN { printf \"%.6f\", ($1) }"; }

# scale_count N: N times $SCALE, and at least 1.
scale_count() { awk "BEGIN { n = int($1 * $SCALE); print (n < 1 ? 1 : n) }"; }

compute_median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

# measure_seconds 'SHELL COMMAND': sets $seconds. Shows the command's stderr only if it fails.
measure_seconds() {
  local start=$EPOCHREALTIME
  if ! eval "$1" 2>"$WORK/stopwatch.err"; then
    cat "$WORK/stopwatch.err" >&2
    return 1
  fi
  seconds=$(calculate "$EPOCHREALTIME - $start")
}

# get_cpu_seconds PID [with_children]: the CPU time of the process's reaped children, and on request
# that of its live ones.
get_cpu_seconds() {
  { cat /proc/[0-9]*/stat 2>/dev/null || true; } | sed 's/(.*)/-/' |
    awk -v pid="$1" -v with_children="${2-}" -v tick_rate="$(getconf CLK_TCK)" '
      $1 == pid { ticks += $16 + $17 }
      with_children && $4 == pid { ticks += $14 + $15 }
      END { print ticks / tick_rate }'
}

get_cluster_cpu_seconds() {
  get_cpu_seconds "$(head -n 1 "$(cluster_get_data_directory "$1")/postmaster.pid")" with_children
}

# run_timed 'SHELL COMMAND': the same, once what earlier work left to write is on disk. Also sets
# $source_cpu, $target_cpu and $client_cpu, in seconds.
# shellcheck disable=SC2034
run_timed() {
  local shell_pid=$BASHPID
  run_sql "$SRC" CHECKPOINT
  run_sql "$DST" CHECKPOINT
  sync --file-system "$WORK"
  source_cpu=$(get_cluster_cpu_seconds src) target_cpu=$(get_cluster_cpu_seconds dst)
  client_cpu=$(get_cpu_seconds "$shell_pid")
  measure_seconds "$1" || return
  client_cpu=$(calculate "$(get_cpu_seconds "$shell_pid") - $client_cpu")
  source_cpu=$(calculate "$(get_cluster_cpu_seconds src) - $source_cpu")
  target_cpu=$(calculate "$(get_cluster_cpu_seconds dst) - $target_cpu")
}

# run_trials COMMAND...: runs a command that calls run_timed, $RUNS times. Sets $seconds to the median.
run_trials() {
  local times=()
  while ((${#times[@]} < RUNS)); do
    "$@"
    times+=("$seconds")
  done
  seconds=$(compute_median "${times[@]}")
}

# run_with_peak_memory NAME COMMAND...: runs the command, and notes its largest resident size for `get_peak_memory_mb NAME`,
# which prints the largest of this part.
run_with_peak_memory() { /usr/bin/time --quiet --format=%M --append --output="$1.peak" "${@:2}"; }
get_peak_memory_mb() { calculate "$(sort -n "$1.peak" | tail -n 1) / 1024"; }
