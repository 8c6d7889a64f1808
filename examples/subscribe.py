"""Print each decision. Usage: python subscribe.py [ENDPOINT]"""

import sys

import msgpack
import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556")
socket.subscribe("decision/")
while True:
    _topic, payload = socket.recv_multipart()
    message = msgpack.unpackb(payload)
    print(message["stream"], message["accent"], flush=True)
