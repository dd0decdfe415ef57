# shellcheck shell=bash
# The printed table. A missed target is marked, and fails nothing.

RATIOS=()

report_row() { printf '%-38s %11s  %-24s %11s %7s  %s\n' "$@" | sed 's/ *$//'; }

print_heading() {
  RATIOS=()
  echo
  report_row "$1" pgcdc peer "" ratio target
}

# print_target_result TARGET CONDITION
print_target_result() {
  if [[ $(calculate "$2") == 0.* ]]; then echo "$1 MISSED"; else echo "$1 met"; fi
}

# print_comparison WORK OURS PEER THEIRS [LEAST_RATIO [UNIT]]: less is better; the unit is seconds.
print_comparison() {
  local ratio unit=${6:-s}
  ratio=$(calculate "$4 / $2")
  RATIOS+=("$ratio")
  report_row "  $1" "$(printf '%.2f %s' "$2" "$unit")" "$3" "$(printf '%.2f %s' "$4" "$unit")" \
    "$(printf %.2fx "$ratio")" "${5:+$(print_target_result "$5x" "$ratio >= $5")}"
}

# print_floor CPU_TIMES FLOOR THEIRS: the time that the servers' part takes, and the ratio at that time.
print_floor() {
  report_row "    CPU: $1" "" "servers' floor" "$(printf '%.2f s' "$2")" "$(printf %.2fx "$(calculate "$3 / $2")")" ""
}

# print_geometric_mean LEAST_RATIO: the geometric mean of the ratios since the heading.
print_geometric_mean() {
  local ratio IFS='*'
  ratio=$(calculate "(${RATIOS[*]}) ^ (1 / ${#RATIOS[@]})")
  report_row "  geometric mean" "" "" "" "$(printf %.2fx "$ratio")" "$(print_target_result "$1x" "$ratio >= $1")"
}

# print_figure WORK VALUE UNIT [MOST]: a figure without a peer.
print_figure() {
  report_row "  $1" "$(printf '%.2f %s' "$2" "$3")" "" "" "" "${4:+$(print_target_result "$4 $3" "$2 <= $4")}"
}
