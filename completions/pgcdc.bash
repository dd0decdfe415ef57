# shellcheck shell=bash
# bash completion for the pgcdc programs.

_pgcdc_candidates=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/candidates

_pgcdc() {
  local line=${COMP_LINE:0:COMP_POINT} candidate head=
  # bash replaces only what follows the "=" of --option=value.
  if [[ ${line##* } == --*=* && $COMP_WORDBREAKS == *=* ]]; then head='*='; fi
  COMPREPLY=()
  while IFS=$'\t' read -r candidate _; do
    if [[ $candidate == */ ]]; then compopt -o nospace 2>/dev/null; fi
    # shellcheck disable=SC2295
    printf -v candidate %q "${candidate#$head}"
    COMPREPLY+=("${candidate/#\\~/\~}")
  done < <(
    rest=$line
    while [[ $rest =~ \$\{?([A-Za-z_][A-Za-z0-9_]*)(.*) ]]; do
      export "${BASH_REMATCH[1]?}"
      rest=${BASH_REMATCH[2]}
    done
    "$_pgcdc_candidates" "$line"
  )
}

complete -F _pgcdc pgcdc-{ack,apply,apply-{clickhouse,delta,opensearch,redis,sqlite},claim-check,cutover,filter,kafka,lag,outbox,schema,slot,snapshot,stream,verify}
