"""The program that `courier` runs. It reads a URL and a message, as JSON."""

import json
import sys

import apprise

NOT_A_URL = 3


def main() -> int:
    url, message = json.load(sys.stdin)
    receiver = apprise.Apprise(asset=apprise.AppriseAsset(app_id="sglang-exporter"))
    if not receiver.add(url):
        return NOT_A_URL
    if message is None:
        return 0
    for server in receiver:
        # By default it would give up on a slow answer after 4 s.
        server.socket_read_timeout = max(server.socket_read_timeout, 20.0)
        if server.overflow_mode == apprise.OverflowMode.UPSTREAM:  # which would refuse a long one
            server.overflow_mode = apprise.OverflowMode.SPLIT
    _, kind, title, body, *_ = message
    sent = receiver.notify(body, title, apprise.NotifyType(kind), apprise.NotifyFormat.TEXT)
    return 0 if sent else 1


if __name__ == "__main__":
    sys.exit(main())
