#!/bin/bash
# vm.sh COMMAND...: runs a command in an emulated machine with Debian's kernel and cgroup v2, where socket
# buffers count against a memory limit, and exits with its status. The machine has no network device, and
# sees this one's files read-only. It is some ten times slower, so judge outcomes there and never speed.
# .ci/install unpacks the kernel. APILB_KERNEL names the folder of another.
set -euo pipefail

kernel=${APILB_KERNEL:-${TMPDIR:-/tmp}/apilb-lab/kernel}
[ -d "$kernel/boot" ] || { echo "vm.sh: there is no kernel in $kernel; run .ci/install" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{host,modules}
cp /bin/busybox "$work"

# In the order in which they must be loaded.
modprobe --dirname "$kernel" --set-version "$(ls "$kernel/lib/modules")" --show-depends --all \
  virtio_pci 9pnet_virtio 9p veth tun tcp_diag | awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
  while read -r place module; do xz -dcf "$module" >"$work/modules/$place.ko"; done

printf 'cd %q && PATH=%q TMPDIR=/run %s; printf "\\nvm.sh: status $?\\n"' "$PWD" "$PATH" "${*@Q}" >"$work/command"
cat >"$work/init" <<'END'
#!/busybox sh
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
for pair in proc:proc sysfs:sys devtmpfs:dev cgroup2:sys/fs/cgroup tmpfs:run; do
  /busybox mount -t "${pair%:*}" none "/host/${pair#*:}"
done
echo +memory >/host/sys/fs/cgroup/cgroup.subtree_control
/busybox ln -s /proc/self/fd /host/dev/fd
/busybox ip link set lo up
/busybox chroot /host /bin/bash -c "$(/busybox cat /command)" 2>&1 | /busybox cat
/busybox poweroff -f
END
chmod +x "$work/init"
(cd "$work" && find busybox command host init modules | cpio --create --format=newc --quiet >initrd)

timeout --foreground 600 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nic none -display none -monitor none \
  -serial stdio -no-reboot -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initrd" \
  -append 'console=ttyS0 loglevel=0 panic=-1 mitigations=off' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null |
  awk 'BEGIN { status = 1 } { sub(/\r$/, "") } /^vm.sh: status / { status = $3; next } { print; fflush() } END { exit status }'
