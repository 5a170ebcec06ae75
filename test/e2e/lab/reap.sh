#!/bin/bash
# reap.sh NAME DIR: waits until its input ends, then removes all that the lab NAME made.
name=${1:?} dir=${2:?}
trap '' INT TERM HUP PIPE
cat >/dev/null

for etc in /etc/netns/"$name"-*; do
  [ -d "$etc" ] || continue
  namespace=${etc##*/}
  for _ in {1..100}; do
    pids=$(ip netns pids "$namespace" 2>/dev/null)
    [ -n "$pids" ] || break
    # shellcheck disable=SC2086
    kill -KILL $pids 2>/dev/null
    sleep 0.05
  done
  ip netns delete "$namespace" 2>/dev/null
  rm -r "$etc"
done

if [ -f "$dir/cgroups" ]; then
  while read -r cgroup; do
    # A cgroup stays busy until its last process has been reaped.
    for _ in {1..100}; do
      [ -d "$cgroup" ] || break
      find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
    done
  done <"$dir/cgroups"
fi

if [ -n "$APILB_LAB_KEEP" ]; then
  echo "The lab's logs are in $dir" >&2
else
  rm -rf --one-file-system "$dir"
fi
