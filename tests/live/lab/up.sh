#!/usr/bin/env bash
# Run a real SGLang on the CPU, on loopback, until interrupted.
#
#   up.sh VENV unified|pd|prefill|decode|router [extra flags for the SGLang workers]
#
#   unified  :30000
#   pd       router :30000 (its metrics :29000), prefill :30001, decode :30002
#
# Settings: LAB_RUN (logs, pid files; default VENV/run), LAB_ROUTER (sglang_router or smg),
# LAB_TRANSFER (mooncake), LAB_METRICS (0 leaves --enable-metrics out),
# LAB_SLEEP (0 leaves --sleep-on-idle out), LAB_SPIN (1 plants a busy loop in start-up).
#
# Mooncake and torch.distributed open helper ports on every interface whatever the host flags
# say. To keep those private, work in a loopback-only network namespace:
#   unshare -rn bash -c 'ip link set lo up; exec bash'
set -euo pipefail

[ $# -ge 2 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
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

# SGLang wants one list of cores per rank.
ranks=1
for i in "${!extra[@]}"; do
    case ${extra[i]} in --tp | --tp-size | --dp | --dp-size) ranks=$((ranks * extra[i + 1])) ;; esac
done
SGLANG_CPU_OMP_THREADS_BIND=$(seq -s '|' 0 $((ranks - 1)))
export SGLANG_CPU_OMP_THREADS_BIND

groups=()
stop() {
    for group in "${groups[@]}"; do kill -KILL -- "-$group" 2>/dev/null || true; done
    wait 2>/dev/null
    rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 0' INT TERM

start() { # start ROLE MODULE FLAGS...: in a process group of its own
    local role=$1
    shift
    setsid "$venv/bin/python" -m "$@" >>"$run/$role.log" 2>&1 &
    groups+=("$!")
    echo "$!" >"$run/$role.pid"
    echo "$*" >"$run/$role.flags"
    echo "$role: pid $!, log $run/$role.log"
}

worker() { # worker ROLE PORT FLAGS...
    local role=$1 port=$2
    shift 2
    [ "${LAB_METRICS:-1}" = 0 ] || set -- --enable-metrics "$@"
    [ "${LAB_SLEEP:-1}" = 0 ] || set -- --sleep-on-idle "$@"
    PYTHONPATH=$here/shim start "$role" sglang.launch_server --host 127.0.0.1 --port "$port" \
        --model-path "$venv/model" --served-model-name tiny-llama --load-format dummy \
        --dtype float32 --device cpu --attention-backend torch_native --grammar-backend none \
        --disable-overlap-schedule --enable-cache-report \
        --max-total-tokens 32768 --max-running-requests 16 --chunked-prefill-size 512 \
        "$@" "${extra[@]}"
}

transfer=(--disaggregation-transfer-backend "${LAB_TRANSFER:-mooncake}")
unified() { worker unified 30000; }
prefill() {
    worker prefill 30001 --disaggregation-mode prefill "${transfer[@]}" \
        --disaggregation-bootstrap-port 8998
}
decode() {
    local backup=()
    # The default in 1.x pins host memory through CUDA; 0.5.12 has no such flag.
    if compgen -G "$venv/lib/python*/site-packages/sglang-[1-9]*" >/dev/null; then
        backup=(--disaggregation-decode-retraction-backup cpu_tensor)
    fi
    worker decode 30002 --disaggregation-mode decode "${transfer[@]}" "${backup[@]}"
}
router() {
    start router "${LAB_ROUTER:-sglang_router}.launch_router" --host 127.0.0.1 --port 30000 \
        --prometheus-host 127.0.0.1 --prometheus-port 29000 --pd-disaggregation \
        --prefill http://127.0.0.1:30001 8998 --decode http://127.0.0.1:30002
}

case $topology in
unified | prefill | decode | router) "$topology" ;;
pd) prefill; decode; router ;;
*) echo "unknown topology: $topology" >&2; exit 2 ;;
esac
wait
