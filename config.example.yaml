# yaml-language-server: $schema=./config.schema.json
#
# Only `backends` is required. Every other value that is set here is the default, and the keys that
# are commented out are examples. docs/configuration.md has the details, and
# `apilb check --config FILE` checks a file without running it.

# Where clients connect: one address or a list. On a master that also serves users, '*:6444' takes
# every IPv4 address and '[::]:6444' takes IPv6 as well. Both need their quotes.
listen: 6444 # a bare port is on 127.0.0.1, or on ::1 where the host has only that

# The masters: an id, host, host:port, '[v6]:port' or https:// URL each.
backends:
  - m1
  - m2
  - m3
  # - address: 192.0.2.14:6443
  #   name: far-site
  #   weight: 2 # its share of connections
  #   backup: true # used only when no other master is usable
  #   drain: true # tried last, and its connections are closed

domain: infra.local # a name with no dot becomes <id>.<domain>; '' turns that off
backendPort: 6443 # for each backend that names no port

# Or round-robin, first (in order), nearest (whichever answer soonest) or source (one master for each client).
balance: least-connections
rebalance: off # or a duration over which connections move back to an even, or preferred, spread
slowStart: off # or a duration over which a returning master's share grows
replay: true # send a TLS ClientHello to another master when the first has gone quiet
engine: auto # or splice, or stream; a reload can't change this or stateDir
whenAllDown: reset # or refuse: stop listening while no master accepts connections
freeBind: false # listen on an address that this host doesn't have yet

# allow: [10.0.0.0/8] # who may connect; loopback always may. Without this key, anyone
# acceptProxy: [192.0.2.0/28] # outer balancers, whose connections begin with a PROXY header
# clientAddress: keep # on a master: its audit log shows the real client. Needs CAP_NET_ADMIN
# maxConnections: 20000 # the default, which is lowered quietly to fit the process's limits
maxConnectionsPerClient: off # by source address; loopback is exempt

# Keeps the last good config, the discovery cache, drains and the control socket.
# stateDir: /var/lib/apilb

# The CA, server name and credentials for probes and discovery. The file need not exist yet.
# kubeconfig: /etc/kubernetes/kubelet.conf

resolver:
  hostsFile: /etc/hosts # read before DNS is asked
  resolvConf: /etc/resolv.conf # name servers, search domains and ndots
  # nameservers: [192.0.2.53] # in place of resolvConf's; [] for no DNS at all
  refresh: 5s # a name that vanishes keeps its last addresses

healthCheck:
  type: https # or http, tls (a handshake only) or tcp
  path: /readyz
  interval: 1s
  timeout: 5s
  # overdue: 1s # without an answer, before new clients avoid a master; the default is timeouts.connect
  rise: 2 # good probes in a row that bring a master back
  fall: 2 # failed probes in a row that take it out
  # To ask a separate status service:
  # port: 12346
  # headers: { X-Token: secret } # the values are never shown
  # expectStatus: 200-399
  # expectBody: cluster
  # To verify masters and authenticate without a kubeconfig:
  # serverName: kubernetes.default.svc
  # verifyName: true # false accepts any certificate that the CA has signed
  # caFile: /etc/kubernetes/pki/ca.crt
  # certFile: probe.crt # a relative path starts at this file's folder
  # keyFile: probe.key
  # tokenFile: probe.token

timeouts:
  connect: 1s # one attempt, before another master is tried
  handshake: 9s # all attempts together; client-go gives up at 10 s
  evict: 2s # without a sign of life, before a master's connections are reset
  drain: 60s # to close the connections to an unready, drained or removed master
  halfClose: 30s # without traffic, after one side has finished
  idle: off # without traffic; watches can be quiet for hours
  shutdown: 3s # for open connections to finish when apilb stops

# Masters found here are added to `backends`.
discovery:
  # dns: masters.infra.local # each of its A and AAAA records
  kubernetes: false # ask any known master for the others
  # cacheFile: /var/lib/apilb/masters.json # keeps them across restarts
  interval: 20s

admin:
  listen: 6445 # /livez, /readyz, /status, /metrics and the page; or off
  # socket: /run/apilb/control.sock # for apilb reload, drain and undrain
  # monitors: # extra ports that answer 200, like HAProxy's monitor-uri
  #   - listen: 127.0.0.1:8081
  #     path: /healthz
  #     prefix: true # longer paths too
  #     status: 200
  #     body: healthy
  #     minUsable: 1 # 503 while fewer masters are usable
  #     service: join # count this service's masters

log:
  level: info
  connections: false # a line for each connection when it ends
  clients: true # lines for connections from other hosts, to match them to the audit log

# More ports of the same masters. A service can set its own backends, balance, timeouts, allow and limits.
# services:
#   join:
#     listen: '*:9345'
#     backendPort: 9345
