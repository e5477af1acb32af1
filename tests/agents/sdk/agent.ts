// An agent on the official SDK that supports both protocol versions, over any of the three transports.
//
// Usage: node agent.ts         on stdio
//        node agent.ts PORT    WebSocket and Streamable HTTP, on loopback

import { createServer } from "node:http";
import { Readable, Writable } from "node:stream";
import { createNodeHttpHandler, createNodeWebSocketUpgradeHandler } from "@agentclientprotocol/sdk/experimental/node";
import { AcpServer } from "@agentclientprotocol/sdk/experimental/server";
import { agentProtocolRouter, ndJsonStream } from "@agentclientprotocol/sdk/experimental/v2";
import { WebSocketServer } from "ws";
import { createV1Agent } from "./v1.ts";
import { createV2Agent } from "./v2.ts";

const createAgent = () => agentProtocolRouter().withV1(createV1Agent()).withV2(createV2Agent());
const [port] = process.argv.slice(2);

if (port === undefined) {
  createAgent().connect(ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
} else {
  const acp = new AcpServer({ createAgent });
  createServer(createNodeHttpHandler(acp))
    .on("upgrade", createNodeWebSocketUpgradeHandler(acp, new WebSocketServer({ noServer: true })))
    .listen(Number(port), "127.0.0.1");
}
