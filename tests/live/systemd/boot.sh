#!/usr/bin/env bash
# Boots a real systemd on a throw-away copy of this machine's files, in namespaces and a cgroup of
# its own, and runs trial.sh there on our units and the lab's SGLang. It needs root.
#
#   boot.sh LAB FOLDER    FOLDER gets the logs
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
project=$(cd "$here/../../.." && pwd)
lab=$(realpath "$1") out=$(realpath -m "$2")

if [ -z "${INSIDE:-}" ]; then
    mkdir -p "$out"
    rm -f "$out/passed" "$out"/*.log
    group=$(findmnt -nt cgroup2 -o TARGET | head -1)$(sed -n 's/^0:://p' /proc/self/cgroup)/sglx-$$
    mkdir "$group"
    trap 'sleep 2; find "$group" -depth -type d -delete' EXIT
    # shellcheck disable=SC2016
    INSIDE=1 timeout -s KILL 1500 sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$group" \
        unshare --cgroup --mount --pid --net --uts --ipc --fork --kill-child "$0" "$lab" "$out" || true
    cat "$out/trial.service.log"
    test -e "$out/passed"
    exit
fi

ip link set lo up
scratch=$out/root && mkdir -p "$scratch" && mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch"/{upper,work,top}
mount -t overlay overlay -o "lowerdir=/,upperdir=$scratch/upper,workdir=$scratch/work" "$scratch/top"
cd "$scratch/top"
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs dev
mkdir -m 1777 dev/shm
for device in null zero random urandom; do touch "dev/$device" && mount --bind "/dev/$device" "dev/$device"; done
mkdir -p out units/service.d old && mount --bind "$out" out

cp "$project"/provisioning/systemd/* units/
for target in sysinit basic shutdown timers; do printf '[Unit]\nDefaultDependencies=no\n' >"units/$target.target"; done
printf '[Service]\nStandardOutput=append:/out/%%n.log\n' >units/service.d/log.conf
printf '[Unit]\nSuccessAction=exit-force\nFailureAction=exit-force\n[Service]\nExecStart=%s\n' "$here/trial.sh" >units/trial.service
ln -s "$lab" opt/sglang
ln -s "$project/.venv" opt/sglang-exporter
echo 'sglang:x:4321:4321::/home/sglang:/bin/sh' >>etc/passwd
echo 'sglang:x:4321:' >>etc/group
install -d -o 4321 -g 4321 home/sglang
chmod 755 root # Python may be installed there
cat >etc/default/sglang <<END
COMMON_ARGS="--model-path $lab/model --served-model-name tiny-llama --load-format dummy --dtype float32 --device cpu --attention-backend torch_native --grammar-backend none --max-total-tokens 32768 --max-running-requests 16 --sleep-on-idle --disable-overlap-schedule"
DECODE_ARGS="--disaggregation-decode-retraction-backup cpu_tensor"
PYTHONPATH=$project/tests/live/lab/shim
SGLANG_HOST_IP=127.0.0.1
GLOO_SOCKET_IFNAME=lo
HF_HUB_OFFLINE=1
SGLANG_USE_CPU_ENGINE=1
OMP_NUM_THREADS=1
TORCHDYNAMO_DISABLE=1
MC_FORCE_TCP=1
MOONCAKE_PROTOCOL=tcp
MC_TCP_BIND_ADDRESS=127.0.0.1
SGLANG_CPU_OMP_THREADS_BIND=0|1
END

pivot_root . old
umount -l /old
exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-mknod,-sys_rawio env -i container=other \
    SYSTEMD_UNIT_PATH=/units SYSTEMD_GENERATOR_PATH=/nowhere /lib/systemd/systemd --unit=trial.service
