#!/usr/bin/env bash
# Run a real SGLang on the CPU, on loopback, until interrupted.
#
#   up.sh VENV unified|nodes|pd|prefill|decode|router [extra flags for the SGLang workers]
#
#   unified  :30000
#   nodes    one worker on two nodes: leader :30000, follower :30010. Give --tp 2
#   pd       router :30000 (its metrics :29000), prefill :30001, decode :30002
#
# Settings:
#   LAB_PACE                   a chosen speed instead of the CPU's: see shim/pace.py
#   LAB_MODEL                  model (default), or model-mla, which needs LAB_PACE
#   LAB_SOURCE                 a folder with another SGLang release, to run instead
#   LAB_PREFILL, LAB_DECODE    flags for that role alone
#   LAB_PREFILLS, LAB_DECODES  how many of each; the second is 2 ports up, and so on
#   LAB_ROUTER                 sglang_router (default) or smg; LAB_ROUTER_FLAGS, its flags
#   LAB_TRANSFER               mooncake
#   LAB_METRICS                0 leaves --enable-metrics out
#   LAB_SLEEP                  0 leaves --sleep-on-idle out
#   LAB_OVERLAP                1 leaves --disable-overlap-schedule out
#   LAB_SPIN                   1 plants a busy loop in start-up
#   LAB_CORES                  a core per rank, as 0|1; 0.5.16 wants exactly as many as ranks
#   LAB_RUN                    logs and pid files; default VENV/run
#
# Mooncake and torch.distributed open helper ports on every interface whatever the host flags
# say. To keep those private, work in a loopback-only network namespace:
#   unshare -rn bash -c 'ip link set lo up; exec bash'
set -euo pipefail

[ $# -ge 2 ] || { sed -n '2,23s/^# \?//p' "$0" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
venv=$(cd "$1" && pwd)
topology=$2
shift 2
extra=("$@")
run=${LAB_RUN:-$venv/run}
mkdir -p "$run"
scratch=$(mktemp -d)

export SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1 TMPDIR=$scratch
export SGLANG_USE_CPU_ENGINE=1 OMP_NUM_THREADS=1 TORCHDYNAMO_DISABLE=1
export MC_FORCE_TCP=1 MOONCAKE_PROTOCOL=tcp MC_TCP_BIND_ADDRESS=127.0.0.1
export MC_TCP_ENABLE_CONNECTION_POOL=1
export SGLANG_CPU_OMP_THREADS_BIND=${LAB_CORES:-'0|1|0|1|0|1|0|1'}

groups=()
stop() {
    for group in "${groups[@]}"; do kill -KILL -- "-$group" 2>/dev/null || true; done
    wait 2>/dev/null
    rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 0' INT TERM

start() { # start NAME MODULE FLAGS...: in a process group of its own
    local name=$1
    shift
    setsid "$venv/bin/python" -m "$@" >>"$run/$name.log" 2>&1 &
    groups+=("$!")
    echo "$!" >"$run/$name.pid"
    echo "$*" >"$run/$name.flags"
    echo "$name: pid $!, log $run/$name.log"
}

worker() { # worker NAME PORT FLAGS...
    local name=$1 port=$2
    shift 2
    [ "${LAB_METRICS:-1}" = 0 ] || set -- --enable-metrics "$@"
    [ "${LAB_SLEEP:-1}" = 0 ] || set -- --sleep-on-idle "$@"
    [ "${LAB_OVERLAP:-0}" = 1 ] || set -- --disable-overlap-schedule "$@"
    PYTHONPATH=$here/shim${LAB_SOURCE:+:$LAB_SOURCE} start "$name" sglang.launch_server \
        --host 127.0.0.1 --port "$port" \
        --model-path "$venv/${LAB_MODEL:-model}" --served-model-name tiny-llama \
        --load-format dummy --dtype float32 --device cpu --attention-backend torch_native \
        --grammar-backend none --enable-cache-report \
        --max-total-tokens 32768 --max-running-requests 16 --chunked-prefill-size 512 \
        "$@" "${extra[@]}"
}

named() { [ "$2" = 0 ] && echo "$1" || echo "$1$(($2 + 1))"; } # prefill, prefill2, ...
prefills=$(seq 0 $((${LAB_PREFILLS:-1} - 1)))
decodes=$(seq 0 $((${LAB_DECODES:-1} - 1)))
transfer=(--disaggregation-transfer-backend "${LAB_TRANSFER:-mooncake}")

unified() { worker unified 30000; }
nodes() {
    local shared=(--nnodes 2 --dist-init-addr 127.0.0.1:20000)
    # Under DP attention the follower insists that the first node's ports are still free.
    worker follower 30010 "${shared[@]}" --node-rank 1
    sleep 8
    worker unified 30000 "${shared[@]}" --node-rank 0
}
prefill() {
    for i in $prefills; do
        # shellcheck disable=SC2086  # a list of flags
        worker "$(named prefill "$i")" $((30001 + 2 * i)) --disaggregation-mode prefill \
            "${transfer[@]}" --disaggregation-bootstrap-port $((8998 + i)) ${LAB_PREFILL:-}
    done
}
decode() {
    local backup=() source
    # The default pins host memory through CUDA; early releases have no such flag.
    source=${LAB_SOURCE:-$(echo "$venv"/lib/python*/site-packages)}
    if grep -rqs --include='*.py' decode_retraction_backup "$source/sglang/srt"; then
        backup=(--disaggregation-decode-retraction-backup cpu_tensor)
    fi
    for i in $decodes; do
        # shellcheck disable=SC2086
        worker "$(named decode "$i")" $((30002 + 2 * i)) --disaggregation-mode decode \
            "${transfer[@]}" "${backup[@]}" ${LAB_DECODE:-}
    done
}
router() {
    local workers=()
    for i in $prefills; do workers+=(--prefill "http://127.0.0.1:$((30001 + 2 * i))" $((8998 + i))); done
    for i in $decodes; do workers+=(--decode "http://127.0.0.1:$((30002 + 2 * i))"); done
    # shellcheck disable=SC2086
    start router "${LAB_ROUTER:-sglang_router}.launch_router" --host 127.0.0.1 --port 30000 \
        --prometheus-host 127.0.0.1 --prometheus-port 29000 --pd-disaggregation \
        "${workers[@]}" ${LAB_ROUTER_FLAGS:-}
}

case $topology in
unified | nodes | prefill | decode | router) "$topology" ;;
pd) prefill; decode; router ;;
*) echo "unknown topology: $topology" >&2; exit 2 ;;
esac
wait
