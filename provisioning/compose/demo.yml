# Plays the recording, without privileges, into volumes of its own.
name: sglang-exporter-demo

services:
  exporter:
    command: demo
    pid: !reset null
    cgroup: !reset null
    user: !reset null
    cap_add: !reset []
    security_opt: !override [no-new-privileges:true]
