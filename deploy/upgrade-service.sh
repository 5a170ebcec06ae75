#!/bin/sh
# Restarts apilb.service on the installed version, without closing a port or a connection.
# A temporary copy of the unit takes the connections over, and holds them until the service is back.
set -eu
copy=/run/systemd/system/apilb-standby.service

remove_copy() {
  systemctl stop apilb-standby
  rm -f "$copy"
  systemctl daemon-reload
}

give_up() {
  remove_copy
  echo "The new apilb $1, so the old one still serves. See: journalctl -u apilb-standby" >&2
  exit 1
}

systemctl daemon-reload
# After an interrupted run, the copy may be the one that serves.
if ! systemctl is-active --quiet apilb-standby; then
  unit=$(systemctl cat apilb.service)
  printf '%s\n' "$unit" >"$copy"
  systemctl daemon-reload
  systemctl start apilb-standby || give_up "doesn't start"
  # In the status, only a standby's pid is nested.
  nested="^ \{3,\}\"pid\": $(systemctl show --property=MainPID --value apilb-standby),"
  if apilb status --json --control-socket /run/apilb/control.sock | grep -q "$nested"; then
    give_up "didn't take over"
  fi
fi
# Not every release waits for a slow handover when it is stopped.
for _ in $(seq 600); do
  apilb status --json --control-socket /run/apilb/control.sock | grep -q '"handingOver": \[$' || break
  sleep 1
done
systemctl restart apilb
remove_copy
