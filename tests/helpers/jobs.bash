# shellcheck shell=bash
# Background jobs, each a session of its own that is ended by its id, and polling with a deadline.

# wait_until COMMAND...: repeats the command until it succeeds. Fails after $DEADLINE seconds, and
# then shows what the last try printed.
wait_until() {
  local end=$((SECONDS + DEADLINE)) log_file=$WORK/log_file.$BASHPID
  until "$@" >"$log_file" 2>&1; do
    if ((SECONDS >= end)); then
      echo "gave up after $DEADLINE s waiting for: $*" >&2
      cat "$log_file" >&2
      return 1
    fi
    sleep 0.05
  done
}

# bg_start NAME 'SHELL COMMAND': runs it under pipefail. It sees exported variables, such as $SRC.
# An earlier job of that name must be about to end.
bg_start() {
  local job=$WORK/jobs/$1
  if bg_is_running "$1" && ! wait_until bg_has_ended "$1"; then
    echo "job \"$1\" is still running" >&2
    return 1
  fi
  rm -rf "$job"
  mkdir "$job"
  # The shell outlives a signal to the whole job, so that it can record how the programs ended.
  # bats waits for every process that holds its descriptors 3 and 4.
  setsid --fork env --default-signal bash -o pipefail -c "trap : INT TERM HUP; echo \$\$ >\"\$0/id\"
$2
echo \$? \${PIPESTATUS[*]} >\"\$0/status\"" "$job" </dev/null >"$job/out" 2>"$job/err" 3>&- 4>&-
  until [[ -s $job/id ]]; do sleep 0.005; done
}

# bg_get_pids NAME [PROGRAM]: the ids of the job's live processes, or only of those that run PROGRAM.
bg_get_pids() {
  local id leader=()
  [[ -s $WORK/jobs/$1/id ]] || return
  id=$(<"$WORK/jobs/$1/id")
  # Long after the job's end, its id may be another process's.
  mapfile -d '' leader 2>/dev/null <"/proc/$id/cmdline" || true
  ((${#leader[@]} == 0)) || [[ ${leader[-1]} == "$WORK/jobs/$1" ]] || return
  pgrep --session "$id" --runstates D,R,S,T,t ${2:+--full "^([^ ]*/)?$2( |$)"}
}

bg_is_running() { bg_get_pids "$@" >/dev/null; }
bg_has_ended() { ! bg_is_running "$@"; }
bg_get_stdout() { cat "$WORK/jobs/$1/out"; }
bg_get_stderr() { cat "$WORK/jobs/$1/err"; }

# bg_signal NAME SIGNAL [PROGRAM]: signals the whole job, as a terminal would, or one program of it.
bg_signal() {
  local pids
  mapfile -t pids < <(bg_get_pids "$1" "${3-}")
  if ((${#pids[@]} == 0)); then
    echo "job \"$1\" runs no ${3:-process}" >&2
    return 1
  fi
  # Signalling one may end the next before its turn.
  kill -s "$2" "${pids[@]}" 2>/dev/null || true
}

# bg_wait NAME: waits for the job's end. Like `run --separate-stderr`, it sets $status, $output and
# $stderr; $statuses has one for each stage of the last pipeline, such as "137 2".
# shellcheck disable=SC2034
bg_wait() {
  wait_until bg_has_ended "$1" || return
  status=137 statuses=
  if [[ -s $WORK/jobs/$1/status ]]; then read -r status statuses <"$WORK/jobs/$1/status"; fi
  output=$(bg_get_stdout "$1")
  stderr=$(bg_get_stderr "$1")
}

# bg_stop NAME: TERM, then bg_wait.
bg_stop() {
  bg_signal "$1" TERM 2>/dev/null || true
  bg_wait "$1"
}

# bg_kill NAME: kill -9 of all that is left of the job.
bg_kill() {
  while bg_signal "$1" KILL 2>/dev/null; do sleep 0.01; done
}

bg_remove() {
  bg_kill "$1"
  rm -rf "$WORK/jobs/$1"
}

# A loopback port on which nothing listens, below the range that the kernel gives to clients.
find_free_port() {
  local port
  while port=$((10000 + SRANDOM % 22000)); do
    grep -qsi ":$(printf %04x "$port") " /proc/net/tcp /proc/net/tcp6 || break
  done
  echo "$port"
}
