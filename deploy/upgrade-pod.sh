#!/bin/sh
# upgrade-pod.sh NEW OLD: replaces the static pod of the manifest OLD with that of NEW, and keeps the ports open.
# If the new pod doesn't take over in time, it is removed and the old one carries on. Needs curl and jq.
set -eu
admin=${ADMIN:-localhost:6445}
wait_s=${WAIT_SECONDS:-180}

fail() {
  echo "upgrade-pod.sh: $1" >&2
  exit 1
}
status() { curl --fail --silent --max-time 2 --noproxy '*' "http://$admin/status"; }
pod_name() { sed -n 's/^  name: //p' "$1"; }

[ $# = 2 ] || fail 'expected two manifests, like: apilb-b.yaml /etc/kubernetes/manifests/apilb.yaml'
new=$1 old=$2
added=$(dirname "$old")/$(basename "$new")
for file in "$new" "$old"; do [ -f "$file" ] || fail "$file doesn't exist"; done
[ ! -e "$added" ] || fail "$added exists already; give the new manifest another file name"
[ "$(pod_name "$new")" != "$(pod_name "$old")" ] || fail "both pods have one name; print $new with another --name"
command -v jq >/dev/null || fail "jq isn't installed"
before=$(status) || fail "no apilb answers at $admin; set ADMIN to its admin port"
started=$(printf %s "$before" | jq -er 'select(.standbys).startedAt') ||
  fail 'the running version has no takeover; see docs/upgrading.md for the one-time move'

# The kubelet skips names that start with a dot, so it never reads half a file.
cp "$new" "$(dirname "$old")/.apilb-new"
mv "$(dirname "$old")/.apilb-new" "$added"

end=$(($(date +%s) + wait_s))
left=
# The old process is a standby only once it has handed over its last connection.
until [ "$(status | jq --arg old "$started" '.ready and any(.standbys[]; .startedAt == $old)')" = true ]; do
  # A handover that is making progress gets more time.
  now=$(status | jq '.connections as $taken | .handingOver[]? | .connections // $taken') || true
  if [ -n "$now" ] && [ "$now" != "$left" ]; then left=$now end=$(($(date +%s) + wait_s)); fi
  if [ "$(date +%s)" -ge "$end" ]; then
    reason=$(status | jq -r '.standbys[].reason // empty')
    rm "$added"
    fail "the new pod didn't take over, and was removed: ${reason:-see its log in /var/log/pods}"
  fi
  sleep 1
done
rm "$old"
