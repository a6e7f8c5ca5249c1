"""Starts a real ipykernel. Each line of input is a request, and each line of output a message."""

import json
import queue
import sys
import threading

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="tcp", ip="127.0.0.1")
manager.start_kernel(stdout=sys.stderr)
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=120)
requests = queue.Queue()


def send(**fields):
    print(json.dumps(fields), flush=True)


def read():
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("interrupt"):
            manager.interrupt_kernel()
        else:
            requests.put(request)
    manager.interrupt_kernel()
    requests.put(None)


threading.Thread(target=read, daemon=True).start()
for request in iter(requests.get, None):
    reply = client.execute_interactive(
        request["code"],
        store_history=request["history"],
        stop_on_error=False,
        allow_stdin=False,
        output_hook=lambda message: send(type=message["msg_type"], content=message["content"]),
    )
    send(type="reply", content=reply["content"])
manager.shutdown_kernel(now=True)
