// Print each decision. Usage: npm install && node subscribe.mjs [ENDPOINT]
import { decode } from "@msgpack/msgpack";
import { Subscriber } from "zeromq";

const socket = new Subscriber();
socket.connect(process.argv[2] ?? "tcp://127.0.0.1:5556");
socket.subscribe("decision/");
for await (const [, payload] of socket) {
  const message = decode(payload);
  console.log(message.stream, message.accent);
}
