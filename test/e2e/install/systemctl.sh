#!/bin/bash
# Stands in for systemd on a node with a real kubelet. node-init.sh starts the kubelet again once it has ended.
verb=$1 unit=${*: -1}
pid=$(cat "/run/$unit.pid" 2>/dev/null)
case $verb:$unit in
  restart:kubelet | stop:kubelet)
    while [ -n "$pid" ] && kill "$pid" 2>/dev/null; do sleep 0.2; done
    ;;
  restart:*.service | disable:*.service)
    [ -z "$pid" ] || kill -- "-$pid"
    rm -f "/run/$unit.pid"
    if [ "$verb" = restart ]; then
      # shellcheck disable=SC2046
      setsid $(sed -n 's/^ExecStart=//p' "/etc/systemd/system/$unit") &>>"/var/log/$unit.log" </dev/null &
      echo $! >"/run/$unit.pid"
    fi
    ;;
esac
