# Written by `sglang-dashboards`. Set thresholds with its --thresholds flag.
groups:
- name: sglang-workers
  rules:
  - alert: SGLangUnavailable
    expr: (((max by (deployment) (min by (deployment, host, address) ((sglx_available{kind="router"} or
      (sglx_available{kind="worker"} unless on (deployment) sglx_available{kind="router"})))) == 0) unless
      on (deployment) ((sglx_unavailable_reason_info{kind="router", reason=~"paused|worker paused"} or
      (sglx_unavailable_reason_info{kind="worker", reason=~"paused|worker paused"} unless on (deployment)
      sglx_available{kind="router"})) unless on (deployment) (sglx_unavailable_reason_info{kind="router",
      reason!~"paused|worker paused"} or (sglx_unavailable_reason_info{kind="worker", reason!~"paused|worker
      paused"} unless on (deployment) sglx_available{kind="router"})))) and on (deployment) max_over_time(sglx_available[1d])
      == 1) unless on (deployment) sglx_finding_start_time_seconds{finding=~"planned_restart|planned_router_restart"}
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Clients of {{ $labels.deployment }} cannot be served.
      description: '`sglang-exporter status` on the router''s host gives the reason.'
      runbook: docs/runbook.md#sglangunavailable
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangunavailable
  - alert: SGLangWorkerDown
    expr: (max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"down"}
      == 1) and on (deployment, host, worker) (min_over_time(sglx_worker_state{state="down"}[1d]) == 0
      or min_over_time(sglx_follower_state{state="down"}[1d]) == 0)) unless on (deployment, host, worker)
      sglx_finding_start_time_seconds{finding=~"planned_restart"}
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is down.
      description: Read the end of its log and the kernel's, then start it again.
      runbook: docs/runbook.md#sglangworkerdown
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerdown
  - alert: SGLangWorkerNotSeen
    expr: max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"down"}
      == 1) unless on (deployment, host, worker) (min_over_time(sglx_worker_state{state="down"}[1d]) ==
      0 or min_over_time(sglx_follower_state{state="down"}[1d]) == 0)
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is configured, but has not been seen
        alive.
      description: Start it, or correct its address, or take it out of the exporter's configuration.
      runbook: docs/runbook.md#sglangworkernotseen
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkernotseen
  - alert: SGLangRouterDown
    expr: (max by (deployment, host, router) (sglx_router_state{state=~"hung|down"} == 1) and on (deployment,
      host, router) min_over_time(sglx_router_state{state="down"}[1d]) == 0) unless on (deployment, host,
      router) sglx_finding_start_time_seconds{finding=~"planned_router_restart"}
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: Router {{ $labels.router }} on {{ $labels.host }} does not answer.
      description: Read the end of its log, then start it again.
      runbook: docs/runbook.md#sglangrouterdown
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangrouterdown
  - alert: SGLangWorkerHung
    expr: max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"hung"}
      == 1)
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is hung.
      description: Save the output of `sglang-exporter stacks` on that host, then restart the worker.
      runbook: docs/runbook.md#sglangworkerhung
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerhung
  - alert: SGLangWorkerStalled
    expr: (max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"stalled"}
      == 1)) unless on (deployment) sglx_finding_start_time_seconds{finding=~"planned_restart|planned_router_restart"}
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} has work waiting and moves no token.
      description: '`sglang-exporter status` says what its requests wait for. Check the other role first.'
      runbook: docs/runbook.md#sglangworkerstalled
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerstalled
  - alert: SGLangWorkerSlow
    expr: group by (deployment, host, worker, code) (sglx_finding_start_time_seconds{finding=~"slow_worker"})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is slower than its load explains.
      description: '`sglang-exporter why` on its host gives the evidence.'
      runbook: docs/runbook.md#sglangworkerslow
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerslow
  - alert: SGLangLaunchSlower
    expr: group by (deployment, model, code) (sglx_finding_start_time_seconds{finding=~"slower_launch"})
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} is slower at the same load than before its last launch.'
      description: '`sglang-exporter why` on its host gives the figure, and what was changed.'
      runbook: docs/runbook.md#sglanglaunchslower
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanglaunchslower
  - alert: SGLangWorkerUnreadable
    expr: (max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"unreadable"}
      == 1)) unless on (deployment, host, worker) sglx_finding_start_time_seconds{finding=~"planned_restart"}
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} gives no metrics.
      description: '`sglang-exporter status` gives the reason. Its traffic is missing from every figure.'
      runbook: docs/runbook.md#sglangworkerunreadable
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerunreadable
  - alert: SGLangWorkerWaiting
    expr: max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"paused|silent|starting"}
      == 1) and on (deployment, host, worker) sglx_worker_progress_age_seconds > 1800
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} has made no progress for a long time.
      description: '`sglang-exporter status` says what it waits for. Continue it, or restart it.'
      runbook: docs/runbook.md#sglangworkerwaiting
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerwaiting
  - alert: SGLangWorkerRestartLoop
    expr: (max by (deployment, host, worker) (sglx_worker_restarts_total - min_over_time(sglx_worker_restarts_total[30m]))
      - max by (deployment, host, worker) (sglx_worker_planned_restarts_total - min_over_time(sglx_worker_planned_restarts_total[30m]))
      or max by (deployment, host, worker) (sglx_worker_restarts_total - min_over_time(sglx_worker_restarts_total[30m])))
      >= 3
    labels:
      severity: critical
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} restarted {{ $value }} times in 30 minutes.
      description: Read the log of the run before this one. Check that no probe kills a slow start.
      runbook: docs/runbook.md#sglangworkerrestartloop
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerrestartloop
  - alert: SGLangRoleMissing
    expr: group by (deployment, role) (sglx_worker_info{role=~"prefill|decode"}) and on (deployment) count
      by (deployment) (group by (deployment, role) (sglx_worker_info{role=~"prefill|decode"})) == 1 unless
      on (deployment) max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state",
      state=~"starting"} == 1)
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: Deployment {{ $labels.deployment }} has only {{ $labels.role }} workers.
      description: Start the other role, or give its exporter the same --deployment.
      runbook: docs/runbook.md#sglangrolemissing
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangrolemissing
  - alert: SGLangRouterTrustsDeadWorker
    expr: ((max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state", state=~"down|hung"}
      == 1) and on (deployment, host, worker) sglx_router_worker_healthy{worker=~"(127[.].*|localhost|0[.]0[.]0[.]0|.::1?.):.*"}
      == 1) or (max by (deployment, host, worker) ({__name__=~"sglx_worker_state|sglx_follower_state",
      state=~"down|hung"} == 1) and on (deployment, worker) sglx_router_worker_healthy{worker!~"(127[.].*|localhost|0[.]0[.]0[.]0|.::1?.):.*"}
      == 1) or max by (deployment, host, worker) ((sglx_worker_state_code == 5 or sglx_worker_state_code
      == 6) and on (deployment, address) label_replace(sglx_router_worker_healthy{worker!~"(127[.].*|localhost|0[.]0[.]0[.]0|.::1?.):.*"}
      == 1, "address", "$1", "worker", "(.*)")) * 0 + 1) unless on (deployment, host, worker) sglx_finding_start_time_seconds{finding=~"planned_restart"}
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is down or hung, and the router still
        sends it requests.
      description: Remove the worker from the router, or restart it.
      runbook: docs/runbook.md#sglangroutertrustsdeadworker
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangroutertrustsdeadworker
- name: sglang-serving
  rules:
  - alert: SGLangErrorRate
    expr: ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed"}[5m]))) / ((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[5m]))) >
      0) > 0.02 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[10m]))
      >= 20) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[5m])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[5m]) or (min_over_time(sglx_available{kind="worker"}[5m])
      unless on (deployment) sglx_available{kind="router"})) == 0))
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value | humanizePercentage }} of requests to {{ $labels.deployment }} fail.'
      description: The Serving board, and `sglang-exporter status`, say where they are lost.
      runbook: docs/runbook.md#sglangerrorrate
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangerrorrate
  - alert: SGLangRequestsRefused
    expr: ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"refused"}[5m]))) / ((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[5m]))) >
      0) > 0.02 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[10m]))
      >= 20) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[5m])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[5m]) or (min_over_time(sglx_available{kind="worker"}[5m])
      unless on (deployment) sglx_available{kind="router"})) == 0))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of requests to {{ $labels.deployment }} are turned away
        for lack of room.'
      description: The Serving board says whether by a worker's queue or by the router's limit.
      runbook: docs/runbook.md#sglangrequestsrefused
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangrequestsrefused
  - alert: SGLangTransferFailures
    expr: (round(max by (deployment, model) ((sum by (deployment, model, role) (increase(sglx_kv_transfer_failures_total[5m])))
      and on (deployment, model, role) (sglx_kv_transfer_failures_total and on (deployment, host, worker)
      {__name__=~"sglx_worker_up|sglx_follower_up"} == 1))) >= 3 unless max by (deployment, model) ((sum
      by (deployment, model, role) (increase(sglx_kv_transfer_failures_total[5m]))) and on (deployment,
      model, role) (sglx_kv_transfer_failures_total and on (deployment, host, worker) {__name__=~"sglx_worker_up|sglx_follower_up"}
      == 1)) < 0.02 * sum by (deployment, model) (increase(sglx_requests_finished_total[5m]))) unless
      on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[5m])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[5m]) or (min_over_time(sglx_available{kind="worker"}[5m])
      unless on (deployment) sglx_available{kind="router"})) == 0))
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value }} KV transfers of {{ $labels.model }} failed in 5 minutes.'
      description: Check that both roles are up, then the bootstrap port and the link between them.
      runbook: docs/runbook.md#sglangtransferfailures
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangtransferfailures
  - alert: SGLangTTFTObjectiveMissed
    expr: ((sum by (deployment, model) (rate(sglx_ttft_seconds_bucket{le="5.0"}[10m]))) / ((sum by (deployment,
      model) (rate(sglx_ttft_seconds_count[10m]))) > 0)) < 0.99 and ((sum by (deployment, model) (rate(sglx_ttft_seconds_bucket{le="5.0"}[2m])))
      / ((sum by (deployment, model) (rate(sglx_ttft_seconds_count[2m]))) > 0)) < 0.99 and sum by (deployment,
      model) (increase(sglx_ttft_seconds_count[10m])) >= 20
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Only {{ $value | humanizePercentage }} of {{ $labels.model }}'s first tokens come within
        5 s.
      description: See what limits the deployment, and which stage grew, on the KV board.
      runbook: docs/runbook.md#sglangttftobjectivemissed
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangttftobjectivemissed
  - alert: SGLangTPOTObjectiveMissed
    expr: ((((sum by (deployment, model) (rate(sglx_tpot_seconds_bucket{le="0.2"}[10m]))) / ((sum by (deployment,
      model) (rate(sglx_tpot_seconds_count[10m]))) > 0)) < 0.99 and ((sum by (deployment, model) (rate(sglx_tpot_seconds_bucket{le="0.2"}[2m])))
      / ((sum by (deployment, model) (rate(sglx_tpot_seconds_count[2m]))) > 0)) < 0.99) or (((sum by (deployment,
      model) (rate(sglx_itl_seconds_bucket{le="0.2"}[10m]) unless on (deployment, host, worker) last_over_time(sglx_tpot_seconds_count[10m])))
      / ((sum by (deployment, model) (rate(sglx_itl_seconds_count[10m]) unless on (deployment, host, worker)
      last_over_time(sglx_tpot_seconds_count[10m]))) > 0)) < 0.99 and ((sum by (deployment, model) (rate(sglx_itl_seconds_bucket{le="0.2"}[2m])
      unless on (deployment, host, worker) last_over_time(sglx_tpot_seconds_count[2m]))) / ((sum by (deployment,
      model) (rate(sglx_itl_seconds_count[2m]) unless on (deployment, host, worker) last_over_time(sglx_tpot_seconds_count[2m])))
      > 0)) < 0.99)) and sum by (deployment, model) (increase(sglx_request_duration_seconds_count[10m]))
      >= 20
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Only {{ $value | humanizePercentage }} of {{ $labels.model }}'s output keeps within 0.2
        s a token.
      description: Look for large batches, retractions and throttled GPUs. Without TPOT, ITL stands in.
      runbook: docs/runbook.md#sglangtpotobjectivemissed
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangtpotobjectivemissed
  - alert: SGLangKVCachePressure
    expr: max by (deployment, host, worker) (avg_over_time(sglx_kv_cache_usage_ratio[5m]) or avg_over_time(sglx_kv_pool_usage_ratio[5m]))
      > 0.9
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} has {{ $value | humanizePercentage }}
        of a KV pool in use.
      description: Add workers of this role, enlarge the pool, or run fewer requests at once.
      runbook: docs/runbook.md#sglangkvcachepressure
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangkvcachepressure
  - alert: SGLangHostMemoryPressure
    expr: max by (host) (1 - sglx_host_memory_available_bytes / sglx_host_memory_total_bytes) > 0.95
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of the RAM of {{ $labels.host }} is in use.'
      description: Shrink the host cache, which is sized per rank, before the kernel kills a worker.
      runbook: docs/runbook.md#sglanghostmemorypressure
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanghostmemorypressure
  - alert: SGLangWorkerMemoryPressure
    expr: max by (deployment, host, worker) ((sglx_worker_cgroup_memory_used_bytes) / ((sglx_worker_cgroup_memory_limit_bytes)
      > 0)) > 0.95
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} uses {{ $value | humanizePercentage }}
        of its cgroup's memory limit.
      description: Raise the limit or shrink the host cache, before the kernel kills the worker.
      runbook: docs/runbook.md#sglangworkermemorypressure
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkermemorypressure
- name: sglang-gpus
  rules:
  - alert: SGLangGPULost
    expr: group by (host, gpu, uuid, code) (sglx_finding_start_time_seconds{finding=~"gpu_lost"})
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} no longer answers.
      description: Take the host out of service, read the kernel log, and power it off and on.
      runbook: docs/runbook.md#sglanggpulost
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpulost
  - alert: SGLangGPUMemoryErrors
    expr: group by (host, gpu, uuid, code) (sglx_finding_start_time_seconds{finding=~"gpu_memory_error|gpu_remap_failed"})
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} has uncorrected memory errors.
      description: Stop its worker and the exporter, and reset the GPU. If a row is lost, replace the
        card.
      runbook: docs/runbook.md#sglanggpumemoryerrors
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpumemoryerrors
  - alert: SGLangGPUXid
    expr: group by (host, gpu, uuid, code) (sglx_finding_start_time_seconds{finding=~"gpu_xid"})
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} reported Xid {{ $labels.code }}.
      description: 'Look the code up in the runbook: most need a GPU reset.'
      runbook: docs/runbook.md#sglanggpuxid
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpuxid
  - alert: SGLangGPUApplicationXid
    expr: group by (host, gpu, uuid, code) (sglx_finding_start_time_seconds{finding=~"gpu_application_xid"})
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} reported Xid {{ $labels.code }}.
      description: A kernel faulted. Read the worker's log.
      runbook: docs/runbook.md#sglanggpuapplicationxid
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpuapplicationxid
  - alert: SGLangGPUThrottled
    expr: max by (host, gpu, uuid) (avg_over_time(sglx_gpu_throttled{reason=~"hardware_slowdown|software_thermal|hardware_thermal|power_brake"}[10m]))
      > 0.5
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} is slowed by heat or by its power supply {{
        $value | humanizePercentage }} of the time.
      description: Check airflow, fans and power cables. It slows every GPU of its worker.
      runbook: docs/runbook.md#sglanggputhrottled
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggputhrottled
  - alert: SGLangGPUDriverUnreadable
    expr: max by (host, reason) (sglx_nvml_problem) and on (host) sglx_finding_start_time_seconds{finding=~"gpu_driver"}
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'The NVIDIA driver on {{ $labels.host }} cannot be read: {{ $labels.reason }}.'
      description: Run nvidia-smi there. Until it is mended, no other GPU alert can fire for this host.
      runbook: docs/runbook.md#sglanggpudriverunreadable
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpudriverunreadable
  - alert: SGLangGPUHot
    expr: max by (host, gpu, uuid) (sglx_gpu_temperature_margin_celsius <= 3 or (sglx_gpu_temperature_celsius
      >= 87 unless on (host, gpu) sglx_gpu_temperature_margin_celsius))
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.host }} is close to the temperature at which it slows
        down.
      description: Check airflow and fans before it slows every GPU of its worker.
      runbook: docs/runbook.md#sglanggpuhot
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanggpuhot
- name: sglang-watching
  rules:
  - alert: SGLangExporterGone
    expr: group by (job, instance, host) (last_over_time(sglx_exporter_build_info[1d])) and on (job, instance)
      up == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: The exporter on {{ $labels.host }} does not answer.
      description: Check the host, then the exporter. No alert can fire for its workers or GPUs.
      runbook: docs/runbook.md#sglangexportergone
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangexportergone
  - alert: SGLangNoExporter
    expr: absent(sglx_exporter_build_info) unless on () (group by (job, instance, host) (last_over_time(sglx_exporter_build_info[1d]))
      and on (job, instance) up == 0)
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Prometheus has no data from any sglang-exporter.
      description: Check Prometheus's targets. No other SGLang alert can fire.
      runbook: docs/runbook.md#sglangnoexporter
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangnoexporter
  - alert: SGLangWorkerWatchedTwice
    expr: count by (host, worker) ({__name__=~"sglx_worker_up|sglx_follower_up"}) > 1 or group by (host,
      worker) (count_values by (host, worker, port) ("started", label_replace(sglx_worker_start_time_seconds,
      "port", "$1", "worker", "(?:.*:)?(.*)") and on (deployment, host, worker) sglx_worker_resident_memory_bytes)
      and on (port, started) count_values by (port) ("started", label_replace(sglx_worker_start_time_seconds,
      "port", "$1", "worker", "(?:.*:)?(.*)") unless on (deployment, host, worker) sglx_worker_resident_memory_bytes))
      * 2
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} is reported {{ $value }} times, so its
        traffic is overcounted.
      description: Let one exporter watch it, and one Prometheus job scrape that exporter.
      runbook: docs/runbook.md#sglangworkerwatchedtwice
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangworkerwatchedtwice
  - alert: SGLangLabelClash
    expr: label_replace(group by (job) (sglx_worker_state_code{exported_deployment!=""}), "label", "deployment",
      "", "") or label_replace(group by (job) (sglx_worker_state_code{exported_host!=""}), "label", "host",
      "", "") or label_replace(group by (job) (sglx_worker_state_code{exported_worker!=""}), "label",
      "worker", "", "") or label_replace(group by (job) (sglx_worker_state_code{exported_role!=""}), "label",
      "role", "", "") or label_replace(group by (job) (sglx_worker_state_code{exported_model!=""}), "label",
      "model", "", "") or label_replace(group by (job) (sglx_gpu_up{exported_gpu!=""}), "label", "gpu",
      "", "")
    labels:
      severity: warning
    annotations:
      summary: A target label of job {{ $labels.job }} has replaced our label {{ $labels.label }}.
      description: 'Set honor_labels: true on that job, or honorLabels on its PodMonitor. Until then,
        boards, alerts and reports can be wrong.'
      runbook: docs/runbook.md#sglanglabelclash
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanglabelclash
  - alert: SGLangCountsDisagree
    expr: max by (deployment, host, worker, figure) (sglx_worker_audit_mismatch == 1)
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: Worker {{ $labels.worker }} on {{ $labels.host }} has two counts of {{ $labels.figure }}
        tokens that disagree.
      description: Its figures may be wrong. Run `sglang-exporter record` under load, and report a bug.
      runbook: docs/runbook.md#sglangcountsdisagree
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangcountsdisagree
- name: sglang-room
  rules:
  - alert: SGLangErrorBudgetFastBurn
    expr: ((clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[1h])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[1h]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[1h]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[1h]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[1h])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[1h]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[1h])) - sum by
      (deployment) (increase(sglx_requests_excused_total[1h]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[1h]))
      - sum by (deployment) (increase(sglx_requests_excused_total[1h]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.144 and clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[5m])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[5m]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[5m]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[5m]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[5m])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[5m]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[5m])) - sum by
      (deployment) (increase(sglx_requests_excused_total[5m]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[5m]))
      - sum by (deployment) (increase(sglx_requests_excused_total[5m]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.144 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[1h]))
      >= 21) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[5m])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[5m]) or (min_over_time(sglx_available{kind="worker"}[5m])
      unless on (deployment) sglx_available{kind="router"})) == 0))) or ((clamp(sum by (deployment) (label_replace(1
      - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[6h]))) / ((sum by (deployment) (rate(sglx_ttft_seconds_count[6h])))
      > 0), "part", "0", "", "") or label_replace(1 - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[6h])))
      / ((sum by (deployment) (rate(sglx_tpot_seconds_count[6h]))) > 0)) or on (deployment) ((sum by (deployment)
      (rate(sglx_itl_seconds_bucket{le="0.2"}[6h]))) / ((sum by (deployment) (rate(sglx_itl_seconds_count[6h])))
      > 0))), "part", "1", "", "") or label_replace(clamp_min((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[6h]))
      - sum by (deployment) (increase(sglx_requests_excused_total[6h]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[6h]))
      - sum by (deployment) (increase(sglx_requests_excused_total[6h]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.06 and clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[30m])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[30m]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[30m]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[30m]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[30m])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[30m]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[30m])) - sum by
      (deployment) (increase(sglx_requests_excused_total[30m]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[30m]))
      - sum by (deployment) (increase(sglx_requests_excused_total[30m]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.06 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[6h]))
      >= 50) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[30m])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[30m]) or (min_over_time(sglx_available{kind="worker"}[30m])
      unless on (deployment) sglx_available{kind="router"})) == 0)))
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Up to {{ $value | humanizePercentage }} of the requests to {{ $labels.deployment }} are
        slow or fail.
      description: The Serving board shows which objective is missed. Then see what limits it.
      runbook: docs/runbook.md#sglangerrorbudgetfastburn
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangerrorbudgetfastburn
  - alert: SGLangErrorBudgetSlowBurn
    expr: ((clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[1d])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[1d]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[1d]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[1d]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[1d])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[1d]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[1d])) - sum by
      (deployment) (increase(sglx_requests_excused_total[1d]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[1d]))
      - sum by (deployment) (increase(sglx_requests_excused_total[1d]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.03 and clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[2h])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[2h]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[2h]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[2h]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[2h])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[2h]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[2h])) - sum by
      (deployment) (increase(sglx_requests_excused_total[2h]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[2h]))
      - sum by (deployment) (increase(sglx_requests_excused_total[2h]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.03 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[1d]))
      >= 100) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[2h])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[2h]) or (min_over_time(sglx_available{kind="worker"}[2h])
      unless on (deployment) sglx_available{kind="router"})) == 0))) or ((clamp(sum by (deployment) (label_replace(1
      - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[3d]))) / ((sum by (deployment) (rate(sglx_ttft_seconds_count[3d])))
      > 0), "part", "0", "", "") or label_replace(1 - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[3d])))
      / ((sum by (deployment) (rate(sglx_tpot_seconds_count[3d]))) > 0)) or on (deployment) ((sum by (deployment)
      (rate(sglx_itl_seconds_bucket{le="0.2"}[3d]))) / ((sum by (deployment) (rate(sglx_itl_seconds_count[3d])))
      > 0))), "part", "1", "", "") or label_replace(clamp_min((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[3d]))
      - sum by (deployment) (increase(sglx_requests_excused_total[3d]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[3d]))
      - sum by (deployment) (increase(sglx_requests_excused_total[3d]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.01 and clamp(sum by (deployment) (label_replace(1 - (sum by (deployment) (rate(sglx_ttft_seconds_bucket{le="5.0"}[6h])))
      / ((sum by (deployment) (rate(sglx_ttft_seconds_count[6h]))) > 0), "part", "0", "", "") or label_replace(1
      - (((sum by (deployment) (rate(sglx_tpot_seconds_bucket{le="0.2"}[6h]))) / ((sum by (deployment)
      (rate(sglx_tpot_seconds_count[6h]))) > 0)) or on (deployment) ((sum by (deployment) (rate(sglx_itl_seconds_bucket{le="0.2"}[6h])))
      / ((sum by (deployment) (rate(sglx_itl_seconds_count[6h]))) > 0))), "part", "1", "", "") or label_replace(clamp_min((sum
      by (deployment) (increase(sglx_request_outcomes_total{outcome=~"failed|refused"}[6h])) - sum by
      (deployment) (increase(sglx_requests_excused_total[6h]))) / ((sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[6h]))
      - sum by (deployment) (increase(sglx_requests_excused_total[6h]))) > 0), 0), "part", "2", "", "")),
      0, 1) > 0.01 and sum by (deployment) (increase(sglx_request_outcomes_total{outcome=~"served|failed|refused"}[3d]))
      >= 300) unless on (deployment) (last_over_time(sglx_finding_start_time_seconds{finding=~"planned_restart"}[6h])
      and on (deployment) ((min_over_time(sglx_available{kind="router"}[6h]) or (min_over_time(sglx_available{kind="worker"}[6h])
      unless on (deployment) sglx_available{kind="router"})) == 0)))
    for: 60m
    labels:
      severity: warning
    annotations:
      summary: Up to {{ $value | humanizePercentage }} of the requests to {{ $labels.deployment }} are
        slow or fail.
      description: The Serving board shows which objective is missed. Then see what limits it.
      runbook: docs/runbook.md#sglangerrorbudgetslowburn
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglangerrorbudgetslowburn
  - alert: SGLangLittleHeadroom
    expr: avg_over_time((max by (deployment, model) (sum by (deployment, model, role) (sglx_worker_demand_requests_per_second))
      / sum by (deployment, model) (bottomk by (deployment, model) (1, sum by (deployment, model, role)
      (sglx_worker_capacity_requests_per_second or ignoring (bound) sglx_worker_capacity_bound_requests_per_second{bound="lower"}
      or sglx_worker_capacity_unknown * 0)) > 0 unless on (deployment, model, role) sglx_worker_capacity_unknown{reason!~"not_serving"}))[10m:30s])
      > 0.85
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} runs at {{ $value | humanizePercentage }} of its capacity.'
      description: '`sglang-exporter capacity` says which role needs another worker, or which flag helps.'
      runbook: docs/runbook.md#sglanglittleheadroom
      runbook_url: http://{{ with query "topk(1, sglx_exporter_build_info)" }}{{ . | first | label "instance"
        }}{{ else }}127.0.0.1:10930{{ end }}/docs/runbook.md#sglanglittleheadroom
