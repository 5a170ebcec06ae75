#!/bin/bash
# node-init.sh ROOT HIERARCHIES ARCHIVE...: PID 1 of a lab's node, in namespaces of its own (see node.js).
set -euo pipefail
root=$1 hierarchies=$2
shift 2

[ $$ = 1 ] || { echo 'node-init.sh must be the first process of new namespaces' >&2; exit 1; }
hostname node1
for folder in /etc /var/lib /var/log; do mount --no-mtab --bind "$root$folder" "$folder"; done
mount -t tmpfs run /run

# Entering the network namespace brought a new /sys, without the cgroup mounts.
mount -t tmpfs cgroup /sys/fs/cgroup
for hierarchy in $hierarchies; do
  mount --mkdir -t cgroup -o "${hierarchy/name=/none,name=}" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
done

# All that the node shares with the real machine is read-only. The mounts above stay writable.
for path in /proc/sys /proc/sysrq-trigger; do [ ! -e $path ] || mount --bind -o ro $path $path; done
for path in /sys /dev/shm /dev /; do mount -o remount,bind,ro $path; done

# The kubelet exits unless it can set these or they already hold its values, so it sees stand-ins.
while read -r key value; do
  stand_in=$(mktemp -p /run)
  echo "$value" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/$key"
done <<SETTINGS
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
SETTINGS
mount --make-rshared /
[ -z "${NODE_INIT:-}" ] || exec bash "$NODE_INIT"

export TMPDIR=/run XDG_RUNTIME_DIR=/run
containerd &>>/var/log/containerd.log &
# ctr waits for a missing socket, but gives up on one that is bound and not yet listening.
until ctr --connect-timeout 60s version >/dev/null; do kill -0 $! && sleep 0.1 || exit 1; done
for archive; do ctr --namespace k8s.io images import "$archive"; done

kubelet --config /etc/kubernetes/kubelet.json --kubeconfig /etc/kubernetes/kubelet.conf \
  --node-ip "$NODE_IP" --v 2 &>>/var/log/kubelet.log &
wait -n
