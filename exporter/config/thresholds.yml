# What the alerts and the boards count as bad. To change some, put those keys in a file of your own
# and give it as `--thresholds FILE` to sglang-dashboards, sglang-report and sglang-exporter.

# Latency objectives. Each time must be a bucket bound; the build names the nearest if it is not.
ttft_seconds: 5
tpot_seconds: 0.2
objective_ratio: 0.99  # the share of requests that must meet each

error_ratio: 0.02  # of requests that fail, are refused, or fail in KV transfer
min_requests: 20  # in 10 minutes; with fewer, shares of requests raise no alert
transfer_failures: 3  # in 5 minutes; fewer raise no alert
restarts: 3  # in 30 minutes

capacity_ratio: 0.85  # of the estimated capacity, in use
gpu_hour_price: 0  # what one GPU costs an hour, in any currency; 0 shows no cost

kv_usage_ratio: 0.9  # of the KV pool, held by requests
memory_usage_ratio: 0.95  # of the host's RAM, or of a worker's cgroup limit

gpu_throttled_ratio: 0.5  # share of 10 minutes slowed by heat or by the power supply
gpu_margin_celsius: 3  # a GPU is hot with this few degrees left before it slows down
gpu_temperature_celsius: 87  # colours the boards, and means hot on a card that gives no margin

down_seconds: 120  # how long a worker or an exporter may be away
start_seconds: 1800  # how long a start that cannot be watched may take
