# fish completion for the pgcdc programs.

# Each program's name is a link to this file, so it may be read more than once.
set -q __pgcdc_candidates; and return
set -g __pgcdc_candidates (dirname (realpath (status filename)))/candidates

function __pgcdc_complete
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    for name in (string match --all --groups-only --regex '\$(\w+)' -- $line)
        set --function --export $name $$name 2>/dev/null
    end
    $__pgcdc_candidates $line
end

for program in pgcdc-{ack,apply,apply-{clickhouse,delta,opensearch,redis,sqlite},claim-check,cutover,filter,kafka,lag,outbox,schema,slot,snapshot,stream,verify}
    complete --command $program --no-files --arguments '(__pgcdc_complete)'
end
