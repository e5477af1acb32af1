"""Command line and process lifetime of the agent."""

import argparse
import asyncio
import os
import signal

import cases
from cases import fault
from rpc import Peer
from server import Server


async def serve() -> None:
    """Serve stdio until it closes or a signal arrives, then clean up."""
    peer = Peer()
    server = Server(peer)
    done = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, done.set)
    peer.listen(server.handle_request, server.handle_notification, done.set)
    await done.wait()
    if fault("command-outlives-agent"):
        os._exit(0)
    await peer.drain(0.2)
    await server.shut_down()
    await peer.drain(0.5)
    if fault("farewell-on-stdout"):
        peer.write(b"Sessions saved. Goodbye.\n")


def main() -> None:
    """Select at most one case, then run."""
    parser = argparse.ArgumentParser(description="An ACP v1 agent on stdio.")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--fault", metavar="NAME", choices=cases.FAULTS)
    group.add_argument("--oddity", metavar="NAME", choices=cases.ODDITIES)
    args = parser.parse_args()
    cases.select(args.fault or args.oddity)
    asyncio.run(serve())


if __name__ == "__main__":
    main()
