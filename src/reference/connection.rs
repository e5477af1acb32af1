//! Runs one agent and its fault relay for one connection, on any transport.

use std::io;
use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::agent;
use super::faults::relay::Relay;
use super::faults::{Fault, TransportCommand};
use super::model::Model;
use crate::Protocol;

/// Serves one connection. `read_input` passes the client's frames to the relay. `to_client` closes when the
/// relay is dropped.
pub async fn serve_connection<ReadFuture: Future<Output = ()>>(
    fault: Option<&'static Fault>,
    protocol: Protocol,
    to_client: UnboundedSender<TransportCommand>,
    read_input: impl FnOnce(Arc<Relay>) -> ReadFuture,
) -> io::Result<()> {
    let (to_agent, agent_input) = unbounded_channel();
    let (agent_output, mut from_agent) = unbounded_channel();
    let relay = Arc::new(Relay::start(fault, to_agent, to_client));
    let model_relay = Arc::clone(&relay);
    let model = Model::from_env(move |body| model_relay.handle_model_request(body))?;
    let forward = async {
        while let Some(frame) = from_agent.recv().await {
            relay.handle_outgoing(frame);
        }
    };
    tokio::join!(
        read_input(Arc::clone(&relay)),
        agent::serve(agent_input, agent_output, model, protocol),
        forward
    );
    Ok(())
}
