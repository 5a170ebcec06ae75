#!/bin/sh
# The image's entry point, and its commands haproxy and nginx.
configs='/etc/apilb/config.yaml /usr/local/etc/haproxy/haproxy.cfg /etc/haproxy/haproxy.cfg /etc/nginx/nginx.conf'
lib=/usr/local/lib/apilb
# Kubespray keeps the config in a folder that only root can open. This copy of setpriv can pass on the one capability
# that opens it, unless the pod drops that or forbids gaining privileges. What it starts can gain nothing more.
start="$lib/setpriv --no-new-privs"
reader="$start --inh-caps=+dac_override --ambient-caps=+dac_override"

needs_reader() {
  [ ! -r "$1" ] && $reader sh -c 'exec <"$0"' "$1" 2>/dev/null
}

case ${0##*/} in haproxy | nginx) set -- "${0##*/}" "$@" ;; esac

# A pod made for the HAProxy or nginx image often has no arguments, and relies on that image's config path.
for file in $configs; do
  if [ $# -eq 0 ] && { [ -e "$file" ] || needs_reader "$file"; }; then set -- run --config "$file"; fi
done
[ $# -gt 0 ] || set -- run --config /etc/apilb/config.yaml

for file in "$@" $configs; do
  if needs_reader "$file"; then exec $reader $lib/dist/apilb.cjs "$@"; fi
done
exec $start $lib/dist/apilb.cjs "$@"
