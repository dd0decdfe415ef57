#compdef -P pgcdc-*
# zsh completion for the pgcdc programs. Put it on fpath as a link named _pgcdc.

local line="${words[1,CURRENT-1]} $PREFIX" row
local -a described directories

for row in ${(f)"$(
  for word in $words; do
    [[ $word =~ '\$\{?([A-Za-z_][A-Za-z0-9_]*)' ]] && export $match[1]
  done
  ${functions_source[_pgcdc]:A:h}/candidates $line
)"}; do
  if [[ $row == */ ]]; then
    directories+=($row)
  else
    described+=("${${${row//\\/\\\\}//:/\\:}/$'\t'/:}")
  fi
done
compadd -S '' -a directories
_describe pgcdc described
