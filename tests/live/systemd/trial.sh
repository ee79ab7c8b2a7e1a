#!/usr/bin/env bash
# What a person expects of the units. boot.sh runs it.
set -euo pipefail
export PATH=/opt/sglang-exporter/bin:$PATH

say() { echo "$(date +%T) $*"; }
run_of() { systemctl show -P InvocationID "$1"; }
is_anew() { [ "$(run_of "$1")" != "$2" ] && systemctl -q is-active "$1"; }
within() {
    local end=$((SECONDS + $1))
    shift
    until "$@"; do
        [ $SECONDS -lt $end ] || { say "never: $*"; return 1; }
        sleep 1
    done
}
answers() {
    curl -sfm 20 localhost:30000/generate -H 'content-type: application/json' -o /dev/null \
        -d '{"text": "w1 w2 w3", "sampling_params": {"max_new_tokens": 4}}'
}

systemctl start sglang-exporter@sglang sglang-restart-if-hung.timer
systemctl start sglang-router
answers
say "the router's unit is active, and a request is served at once"
sleep 15
if grep -i warning /out/sglang-exporter@sglang.service.log; then exit 1; fi
curl -sf 'localhost:10930/report?range=5m' -o /out/report.html
say "the exporter has logged no warning, and writes a report"

curl -sfm 100 localhost:30000/generate -H 'content-type: application/json' -o /out/drained.json \
    -d '{"text": "w1 w2 w3", "sampling_params": {"max_new_tokens": 1500, "ignore_eos": true}}' &
sleep 2
systemctl restart sglang-decode
wait $!
grep -q '"completion_tokens":1500' /out/drained.json
within 200 answers
sglang-exporter incidents --json | grep -F '"incidents": []'
say "a restart let a request finish, and was no incident"

prefill=$(run_of sglang-prefill) decode=$(run_of sglang-decode) router=$(run_of sglang-router)
launcher=$(systemctl show -P MainPID sglang-decode)
kill -STOP "$(pgrep -P "$launcher" -f sglang::scheduler)"
say "decode's scheduler is frozen"
within 400 is_anew sglang-decode "$decode"
within 200 answers
[ "$(run_of sglang-prefill) $(run_of sglang-router)" = "$prefill $router" ]
say "decode alone was restarted, and requests are served again"

mkdir /units/sglang-decode.service.d
printf '[Service]\nRestart=no\nTimeoutStopSec=1\n' >/units/sglang-decode.service.d/once.conf
systemctl daemon-reload
decode=$(run_of sglang-decode)
kill -SEGV "$(systemctl show -P MainPID sglang-decode)"
within 100 systemctl -q is-failed sglang-decode
within 300 is_anew sglang-decode "$decode"
say "a unit that had failed was started again"

systemctl stop sglang-prefill sglang-decode
sleep 60
[ "$(systemctl is-active sglang-prefill sglang-decode | xargs)" = "inactive failed" ]
say "units that were stopped on purpose stay stopped, even after too slow a drain"
sglang-exporter incidents
touch /out/passed
