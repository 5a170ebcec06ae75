{
  "variables": { "strict%": "<!(node -p \"process.env.APILB_SANITIZE ? 1 : 0\")" },
  "targets": [
    {
      "target_name": "apilb",
      "conditions": [
        ["OS=='linux'", {
          "sources": [
            "src/transport/splice/addon.c",
            "src/transport/splice/calls.c",
            "src/transport/splice/flow.c",
            "src/transport/splice/gauge.c",
            "src/transport/splice/grant.c",
            "src/transport/splice/handover.c",
            "src/transport/splice/held.c",
            "src/transport/splice/link.c",
            "src/transport/splice/listener.c",
            "src/transport/splice/relay.c",
            "src/transport/splice/socket.c",
            "src/transport/splice/turns.c"
          ],
          "defines": ["_GNU_SOURCE", "NAPI_VERSION=8"],
          "cflags": ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wshadow", "-fvisibility=hidden", "-fstack-protector-strong"]
        }, {
          "type": "none"
        }],
        ["strict==1", {
          "cflags": ["-Werror", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
          "ldflags": ["-fsanitize=address,undefined"]
        }]
      ]
    }
  ]
}
