# shellcheck shell=bash
# How much longer ten times the input takes, for each of the shapes of width.bash.

bench_growth() {
  local shape small
  print_heading "Ten times the input"
  for shape in insert update oltp $SHAPES; do
    SCALE=$(calculate "$SCALE / 10") create_backlog "$shape" seed_postgres
    run_trials measure_pgcdc
    small=$seconds
    create_backlog "$shape" seed_postgres
    run_trials measure_pgcdc
    print_figure "${shape//_/ }" "$(calculate "$seconds / $small")" times 13
  done
}
