#!/bin/bash
# The rest of lab/node-init.sh for a node that apilb installs itself on. That has made /etc, /run, /var/lib and
# /var/log the node's own, and all else read-only. This adds the two other places that install writes.
set -euo pipefail
[ $$ = 1 ] && [ ! -w /opt ] || { echo 'this must be the first process of a lab node' >&2; exit 1; }
for folder in /opt /usr/local/bin /usr/local/sbin; do
  mkdir -p "/var/lib/root$folder"
  mount --no-mtab --bind "/var/lib/root$folder" "$folder"
done
# kubeadm's controller manager has the kubelet make a folder here.
mount --no-mtab -t tmpfs libexec /usr/libexec
install -m 755 "$(dirname "$0")/systemctl.sh" /usr/local/sbin/systemctl

export TMPDIR=/run XDG_RUNTIME_DIR=/run
containerd &>>/var/log/containerd.log &
# ctr waits for a missing socket, but gives up on one that is bound and not yet listening.
until ctr --connect-timeout 60s version >/dev/null; do kill -0 $! && sleep 0.1 || exit 1; done
for image in /var/lib/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
touch /var/lib/booted

# As the packages' unit does, it keeps starting the kubelet, which fails until it has a config.
set +eu
while sleep 0.5; do
  [ -f /var/lib/kubelet/config.yaml ] || continue
  source /var/lib/kubelet/kubeadm-flags.env
  # shellcheck disable=SC2086
  kubelet --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf \
    --config /var/lib/kubelet/config.yaml --node-ip "$NODE_IP" --v 2 $KUBELET_KUBEADM_ARGS &>>/var/log/kubelet.log &
  echo $! >/run/kubelet.pid
  wait $!
  rm /run/kubelet.pid
done
