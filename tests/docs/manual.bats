#!/usr/bin/env bats
# Each program's --help, its man page and the completions of bash, zsh and fish agree.

load ../helpers/harness
CLUSTERS=src

list_programs() { list_entries "$PGCDC_BUILD/bin"; }

# Prints the options of --help, as "-S --slot", or "--json".
list_help_options() {
  "$1" --help | sed -nE 's/^  ((-.), |    )(--[a-z0-9-]+).*/\2 \3/p; /--help$/q' | sed 's/^ //' | sort
}

# Prints the options that the roff on stdin documents, as "-S --slot" or "--json".
list_man_options() {
  grep -A 1 -E '^\.T[PQ]' | sed -E 's/^\.[BIR]+ //; s/\\f[BIRP]|\\[&%]|"//g; s/\\-/-/g' |
    grep -E '^-[^ ]' | grep -vx -- -- | grep -oE -- '(^|[ ,])(-[^- ][^-]*)?--[a-z0-9-]+' |
    sed -E 's/^[ ,]//; s/^(-[^-])[^-]*--/\1 --/' | sort -u
}

complete_bash() {
  COMP_LINE=$1 COMP_POINT=${#1} bash -c 'source "$ROOT/completions/pgcdc.bash"; from=$SRC
    complete -p "${COMP_LINE%% *}" >/dev/null && _pgcdc && printf "%s\n" "${COMPREPLY[@]}"'
}

complete_fish() {
  HOME=$PWD fish --no-config -c 'source $ROOT/completions/pgcdc.fish; set from $SRC; complete -C $argv[1]' "$1" |
    cut -f 1
}

# zsh completes only at a terminal. Prints the line that a Tab makes.
complete_zsh() {
  ln -sf "$ROOT/completions/pgcdc.zsh" _pgcdc
  cat >.zshrc <<'END'
fpath=($PWD $fpath) from=$SRC
autoload compinit && compinit -u -D
save() { print -r -- $BUFFER >line; exit }
zle -N save && bindkey '^T' save
PS1=ready
END
  ZDOTDIR=$PWD timeout "$DEADLINE" zsh -fc 'zmodload zsh/zpty; zpty shell zsh -di
    zpty -r shell reply "*ready*"; zpty -wn shell "$1"$'"'\t\C-t'"'; zpty -r shell >/dev/null; cat line' zsh "$1"
}

check_man_page() {
  local section common_options
  common_options=$(sed -n '/^\.SH COMMON OPTIONS/,/^\.SH EXIT STATUS/p' "$ROOT/man/pgcdc.7" | list_man_options)
  diff <(list_help_options "$1" | grep -vxF "$common_options") <(list_man_options <"$ROOT/man/$1.1" | grep -vxF "$common_options")
  for section in NAME SYNOPSIS DESCRIPTION OPTIONS 'EXIT STATUS' EXAMPLES 'SEE ALSO'; do
    grep -qE "^\.SH \"?$section" "$ROOT/man/$1.1" || fail "no section $section"
  done
}

check_completion() {
  diff <(list_help_options "$1" | sed 's/.* //' | sort) <(complete_bash "$1 --" | sort)
  diff <(complete_bash "$1 --" | sort) <(complete_fish "$1 --" | sort)
}

check_conventions() {
  [[ $("$1" --version) =~ ^$1\ \(pgcdc\)\ [0-9.]+$ ]]
  run --separate-stderr "$1" --no-such-option
  [[ $status == 1 && -z $output && $stderr == *--help* ]] || fail "status $status: $stderr"
}

@test "manual: each man page has the options of --help, and the usual sections" {
  run_for_each "$(list_programs)" check_man_page
}

@test "manual: bash and fish complete the options of --help" {
  run_for_each "$(list_programs)" check_completion
}

@test "manual: each program gives its version, and points from a usage error to --help" {
  run_for_each "$(list_programs)" check_conventions
}

@test "completion: commands, choices, files, slots and tables, in each shell" {
  local typed expected
  run_sql "$SRC" "CREATE TABLE orders (id int PRIMARY KEY)"
  pgcdc-slot create shop -d "$SRC" -t orders
  touch events.ndjson
  while IFS='|' read -r typed expected; do
    assert_eq "$(complete_bash "$typed")" "${expected#*=}"
    assert_eq "$(complete_fish "$typed")" "$expected"
    assert_eq "$(complete_zsh "$typed")" "${typed% *} $expected "
  done <<END
pgcdc-slot cre|create
pgcdc-stream --onc|--once
pgcdc-stream --snapshot=wh|--snapshot=when-needed
pgcdc-stream -f eve|events.ndjson
pgcdc-slot drop -d '$SRC' s|shop
pgcdc-stream -d "\$from" --slot=s|--slot=shop
pgcdc-snapshot --dbname="\$SRC" -t o|orders
END
}

@test "completion: nothing on the line is run" {
  complete_bash 'pgcdc-stream -d "$(touch ran)" -h `touch ran` --s'
  [[ ! -e ran ]]
}

@test "manual: each link leads to a file and a heading, and the README links every guide" {
  local page link file
  for page in "$ROOT/README.md" "$ROOT"/share/doc/*.md; do
    [[ $page == */README.md ]] || grep -qF "(share/doc/${page##*/})" "$ROOT/README.md" || fail "not in the README: $page"
    while read -r link; do
      file=${page%/*}/${link%#*}
      if [[ $link == '#'* ]]; then file=$page; fi
      [[ -e $file ]] || fail "$page: no file for $link"
      [[ $link != *'#'* ]] ||
        assert_contains " $(sed -nE 's/^#+ //; T; s/[^[:alnum:] _-]//g; y/ /-/; s/.*/\L&/p' "$file" | xargs) " " ${link#*#} "
    done < <(grep -oE '\]\([^):]+\)' "$page" | sed 's/^](//; s/)$//')
  done
}
