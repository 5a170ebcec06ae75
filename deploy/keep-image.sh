#!/bin/sh
# keep-image.sh CTR SOCKET IMAGE [SECONDS]: loads and pins this archive's image, if containerd lacks it.
# With SECONDS, it looks again that often, for ever. `apilb install` runs it.
ctr=$1 socket=$2 image=$3 seconds=${4:-}

images() { "$ctr" --address "$socket" --namespace k8s.io images "$@"; }

load() {
  found=$(images list --quiet "name==$image") || return
  [ -z "$found" ] || return 0
  "${0%/deploy/*}/bin/apilb" image --out - | images import - && images label "$image" io.cri-containerd.pinned=pinned
}

while [ -n "$seconds" ]; do
  load
  sleep "$seconds"
done
load
