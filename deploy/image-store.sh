#!/bin/sh
# Puts this archive's image in the container runtime's store. `apilb install` runs it.
#   image-store.sh has|load|keep|remove IMAGE ctr SOCKET
#   image-store.sh has|load|keep|remove IMAGE podman|buildah|skopeo DRIVER ROOT RUNROOT
# `keep` looks every 15 s, and loads the image whenever it is missing. It is a script because it stays running,
# and a shell needs far less memory than Node.
verb=$1 image=$2 tool=$3 socket=$4 driver=$4 root=${5:-} runroot=${6:-}

write() { "${0%/deploy/*}/bin/apilb" image --out "$1"; }

# CRI-O's tools read an archive more than once, so they need a file.
with_file() {
  file=$(mktemp -p "${TMPDIR:-/var/tmp}" apilb-image.XXXXXX) || return
  write "$file" && "$@"
  status=$?
  rm -f "$file"
  return "$status"
}

case ${tool##*/} in
  ctr)
    images() { "$tool" --address "$socket" --namespace k8s.io images "$@"; }
    has() { images list --quiet "name==$image" | grep -q .; }
    load() { write - | images import - && images label "$image" io.cri-containerd.pinned=pinned; }
    # containerd gives it a second name for the kubelet, which would keep the layer on disk.
    remove() {
      digest=$(images list "name==$image" | grep -o 'sha256:[0-9a-f]*')
      # shellcheck disable=SC2046
      images remove $(images list --quiet "target.digest==$digest")
    }
    ;;
  skopeo)
    stored="containers-storage:[$driver@$root+$runroot]$image"
    has() { "$tool" inspect --raw "$stored" >/dev/null 2>&1; }
    copy() { "$tool" copy --quiet "docker-archive:$file" "$stored"; }
    load() { with_file copy; }
    remove() { "$tool" delete "$stored"; }
    ;;
  *)
    store() { "$tool" --storage-driver "$driver" --root "$root" --runroot "$runroot" "$@"; }
    has() { store images --quiet "$image" 2>/dev/null | grep -q .; }
    copy() { store pull --quiet "docker-archive:$file"; }
    load() { with_file copy; }
    remove() { store rmi "$image"; }
    ;;
esac

case $verb in
  has) has ;;
  load) has || load ;;
  remove) ! has || { remove && ! has; } ;;
  keep) while :; do has || load; sleep 15; done ;;
esac
