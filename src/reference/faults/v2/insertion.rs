//! Faults in inserting a prompt into the conversation, and in queueing one.

use serde_json::{Value, json};

use super::fail_queued_prompt;
use crate::reference::faults::Fault;
use crate::reference::faults::names::{
    CANCEL, CANCEL_REQUEST, PROMPT, SESSION_RESUME, SESSION_UPDATE, USER_MESSAGE,
};
use crate::reference::faults::state::{is_busy, record_cancelled_id, track_busy_state};
use crate::reference::ids;
use crate::reference::rpc::{self, CANCELLED, Error, INTERNAL_ERROR};

pub fn build_faults() -> Vec<Fault> {
    [build_insertion_faults(), build_queue_faults()].into_iter().flatten().collect()
}

fn build_insertion_faults() -> Vec<Fault> {
    vec![
        Fault::new("no-echo", "Reports the user's message only in a replay")
            .violates(&["prompt.echo.sent"])
            .on_update(USER_MESSAGE, |_, context| {
                context.discard_frame_if(!context.is_pending(SESSION_RESUME))
            }),
        Fault::new("echo-under-other-id", "Generates a different `messageId` for the echoed user message")
            .violates(&["prompt.echo.same-id"])
            .on_update(USER_MESSAGE, |echo, context| {
                if !context.is_pending(SESSION_RESUME) {
                    echo["messageId"] = json!(ids::generate_id("message"));
                }
            }),
        Fault::new("answers-when-idle", "Responds to a prompt only after its turn ends, as in version 1")
            .violates(&["prompt.response.on-insertion"])
            .on_result(PROMPT, |_, context| context.hold_frame())
            .on_state("idle", |_, context| context.release_held_frames()),
        Fault::new("error-after-echo", "Responds to an inserted prompt with the provider's failure")
            .violates(&["prompt.response.no-error-after-insertion"])
            .on_result(PROMPT, |result, context| {
                *context.session_state_mut("response") =
                    rpc::build_response(context.id(), Ok(result.clone()));
                context.discard_frame();
            })
            // The first model output, or the end of the turn, determines which response to send.
            .on_call(SESSION_UPDATE, |params, context| {
                let update = &params["update"];
                if update["sessionUpdate"] != USER_MESSAGE
                    && update["state"] != "running"
                    && update["sessionUpdate"] != "session_info_update"
                    && let response @ Value::Object(_) = context.session_state_mut("response").take()
                {
                    let failure = rpc::build_response(
                        &response["id"],
                        Err(Error::internal("The model request failed")),
                    );
                    context.send_frame_after(if update["stopReason"] == "error" {
                        failure
                    } else {
                        response
                    });
                }
            }),
    ]
}

fn build_queue_faults() -> Vec<Fault> {
    vec![
        Fault::new("refuses-while-busy", "Rejects a prompt that arrives during a turn")
            .violates(&["prompt.busy.not-rejected"])
            .with_hooks(track_busy_state)
            .on_client_call(PROMPT, |_, context| {
                if is_busy(context) {
                    context.send_error(INTERNAL_ERROR, "A turn is already running");
                }
            }),
        Fault::new("newest-prompt-first", "Runs queued prompts in reverse order")
            .violates(&["prompt.busy.order-kept"])
            .with_hooks(track_busy_state)
            .on_client_call(PROMPT, |_, context| {
                if is_busy(context) && context.session_state_mut("has_held_prompt").take().is_null() {
                    *context.session_state_mut("has_held_prompt") = json!(true);
                    context.hold_frame();
                } else {
                    context.release_held_frames();
                }
            })
            .on_state("idle", |_, context| context.release_held_frames()),
        Fault::new("cancel-fails-held-prompt", "Responds to a queued prompt with -32603 on `session/cancel`")
            .violates(&["prompt.cancel.held-prompts"])
            .on_client_call(CANCEL, |_, context| *context.session_state_mut("cancelled") = json!(true))
            .on_error(PROMPT, |error, context| {
                if context.session_state("cancelled") == true {
                    fail_queued_prompt(error, context);
                }
            }),
        Fault::new(
            "withdrawn-held-prompt-fails",
            "Responds to a queued prompt with -32603 on `$/cancel_request`",
        )
        .violates(&["cancel-request.still-answered"])
        .on_client_call(CANCEL_REQUEST, record_cancelled_id)
        .on_error(PROMPT, |error, context| {
            if context.state["cancelled_id"] == *context.id() {
                fail_queued_prompt(error, context);
            }
        }),
        Fault::new(
            "withdrawn-prompt-stays-queued",
            "Responds to a queued prompt with -32800, but inserts it later",
        )
        .violates(&["cancel-request.held-prompt"])
        .on_client_call(CANCEL_REQUEST, record_cancelled_id)
        .on_error(PROMPT, |error, context| {
            if context.state["cancelled_id"] == *context.id() && error["code"] == CANCELLED {
                context.inject_request(PROMPT, context.params().clone());
            }
        }),
    ]
}
