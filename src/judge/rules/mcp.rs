//! Rules for the MCP servers that a client passes to a session.

use super::*;

rules! {
    party Agent;
    when "a turn ends in a session with two stdio MCP servers" needs "mcpCapabilities.stdio" {
        /// A session with a stdio MCP server is accepted.
        Must MCP_STDIO_SUPPORTED "mcp.stdio.supported" at "session-setup#stdio-transport"
            v2 Should at "session-setup#stdio-transport"
            by Scenario when "the agent connects to a stdio MCP server of its session, or rejects that session"
            why "Editors pass the user's servers to every agent, so no session can start."
            fix "Start each server with its `command`, `args` and `env`, and connect to it over MCP.";
        /// The agent connects to each server in the request.
        Should MCP_CONNECTS_ALL "mcp.connects-all" at "session-setup#checking-transport-support"
            by Scenario
            why "The user's tools are missing, with no error."
            fix "Connect to every entry of `mcpServers`.";
        /// A server is started with the given `args` and `env`.
        Should MCP_STDIO_ARGS_AND_ENV "mcp.stdio.args-and-env" at "session-setup#stdio-transport"
            by Scenario when "the agent starts a stdio MCP server of its session"
            why "Servers receive their settings and API keys through `args` and `env`."
            fix "Pass `args` unchanged, and set an environment variable for each entry of `env`.";
        /// The model can call the tools of a connected server.
        Should MCP_TOOLS_REACH_MODEL "mcp.tools-reach-model" at "session-setup#mcp-servers"
            by Scenario when "the agent connects to a stdio MCP server, and the scripted model is to call a tool that no tool search may hide"
            why "The server runs, but the model cannot use its tools."
            fix "Offer each server's tools to the model, and forward the model's calls to the server.";
        /// The first prompt waits for a server that is slow to start.
        Hazard MCP_TOOLS_BEFORE_FIRST_PROMPT "mcp.tools-before-first-prompt" at "session-setup#mcp-servers"
            by Scenario when "the tools of a slow stdio MCP server reach the scripted model in the first or the second turn"
            why "The model responds to the first prompt without the user's tools."
            fix "Await each server's tool list, with a timeout, before the first model request.";
        /// `session/load` and `session/resume` connect to the servers in their `mcpServers`.
        Should MCP_RECONNECTS_ON_RESTORE "mcp.reconnects-on-restore" at "session-setup#resuming-a-session"
            by Scenario when "an agent that connects to stdio MCP servers restores a session with another server"
            why "The user's tools are missing when a session is restored."
            fix "Share the set-up code between `session/new`, `session/load` and `session/resume`.";
        /// `session/resume` disconnects the servers that are not in its `mcpServers`.
        Should MCP_NOT_RESTORED "mcp.not-restored" at "schema#resumesessionrequest" in V2
            by Scenario when "a session whose MCP tool was offered to the scripted model is resumed without that server"
            why "A server that the user removed remains available to the model."
            fix "Replace the session's servers with those of the request.";
        /// The values in a server's `env` are not logged, or sent to the client or the model.
        Hazard MCP_ENV_PRIVATE "mcp.env-private" at "security#credentials"
            by Scenario
            why "The values are secrets, and the editor's logs and the provider would store them."
            fix "Omit `env` from logs and server descriptions.";
    }
    when "the agent responds to a `session/new` with a server of an unknown transport" in V2 {
        /// A request with an MCP server of an unsupported transport returns -32602.
        Must MCP_UNSUPPORTED_TRANSPORT_REJECTED "mcp.unsupported-transport.rejected" at "schema#mcpserver"
            by Scenario
            why "The session starts without the user's tools, and no error is reported."
            fix "Check each server's `type` before setting the session up.";
    }
    when "the agent responds to a `session/new` with two servers of one name" needs "mcpCapabilities.stdio" in V2 {
        /// A request with two MCP servers of the same `name` returns -32602.
        Should MCP_DUPLICATE_NAME_REJECTED "mcp.duplicate-name.rejected" at "schema#mcpserverstdio"
            by Scenario
            why "One of the two servers is silently dropped."
            fix "Return -32602.";
        /// A request with a relative MCP server `command` returns -32602.
        Should MCP_RELATIVE_COMMAND_REJECTED "mcp.relative-command.rejected" at "schema#mcpserverstdio"
            by Scenario when "the agent responds to a `session/new` with a server whose `command` is relative"
            why "The agent may start the wrong program."
            fix "Return -32602.";
    }
    when "the agent responds to `initialize` with version 1" {
        /// The agent supports MCP over HTTP.
        Should MCP_HTTP_RECOMMENDED "mcp.http.recommended" at "session-setup#mcp-servers" in V1
            why "Most hosted servers support only HTTP."
            fix "Implement the HTTP transport, and set `mcpCapabilities.http`.";
    }
    when "a session is given an HTTP server" needs "mcpCapabilities.http" {
        /// The agent connects to an HTTP MCP server with the given `headers`.
        Should MCP_HTTP_WORKS "mcp.http.works" at "session-setup#http-transport"
            by Scenario
            why "The user's tools are missing, or the requests lack the user's token."
            fix "Connect to the URL, and send `headers` with every request.";
    }
    when "a session is given an SSE server" needs "mcpCapabilities.sse" {
        /// The agent connects to an SSE MCP server with the given `headers`.
        Should MCP_SSE_WORKS "mcp.sse.works" at "session-setup#sse-transport" in V1
            by Scenario
            why "The user's tools are missing, or the requests lack the user's token."
            fix "Connect to the URL, and send `headers` with every request.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        if let Some(result) =
            frame.match_result(Agent, method::INITIALIZE).filter(|result| result["protocolVersion"] == 1)
        {
            let offered = result["agentCapabilities"]["mcpCapabilities"]["http"] == true;
            findings.check_rule(
                &MCP_HTTP_RECOMMENDED,
                offered,
                || "`mcpCapabilities.http` is not advertised",
            );
        }
    }
}
