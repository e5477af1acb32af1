//! Child sessions.

use std::collections::HashSet;

use acp_conform::scenario::prelude::*;

use super::session_list::list_all_sessions;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(delegation:
            SUBAGENT_ANNOUNCE_FIRST, SUBAGENT_TRAFFIC_CHILD_ID, SUBAGENT_MESSAGE_REPORTED, SUBAGENT_STATE_REPORTED, SUBAGENT_NOT_LISTED,
            SUBAGENT_COST_INCLUDES_CHILDREN, SUBAGENT_REPLAY_OFFERED, SUBAGENT_REPLAY_FAITHFUL, SUBAGENT_STATE_MIRRORED).scripted(),
        scenario!(child_runs_a_command: SUBAGENT_QUESTIONS_FORWARDED, SUBAGENT_REPLAY_NO_REQUESTS, SUBAGENT_TERMINAL_EXPLICIT_CWD).scripted(),
        scenario!(delegation_in_a_plain_editor: SUBAGENT_NEEDS_CAPABILITY, SUBAGENT_REFERENCE_NEEDS_CAPABILITY).client(Client::None).scripted(),
        scenario!(hidden_child_runs_a_command: SUBAGENT_QUESTIONS_FORWARDED).client(Client::None).scripted().with_protocol(V1),
        scenario!(nested_delegation: SUBAGENT_PARENT_NOT_GUESSED).scripted(),
        scenario!(late_answer_to_a_child: SUBAGENT_LATE_ANSWER_NO_RESTART).scripted().isolated(OffContract),
        scenario!(prompt_a_child: SUBAGENT_RESTRICTED_REJECTED).scripted().isolated(OffContract),
        scenario!(cancel_a_child: SUBAGENT_CANCEL_CONFIRMED).scripted(),
        scenario!(cancel_the_parent: SUBAGENT_CANCEL_CASCADES).scripted(),
    ]
}

/// Returns the `sessionId` in the last `subagent_update` of `turn`. Skips the scenario if there is none.
fn require_child_id(turn: &Turn) -> Outcome<String> {
    turn.require_script_executed()?;
    let update = turn.list_updates_since_prompt().find_last(&["subagent_update"]).unwrap_or_default();
    update["sessionId"].as_str().map_or_else(
        || skip_scenario("the agent sent no `subagent_update` with a `sessionId`"),
        |id| Ok(id.to_owned()),
    )
}

fn list_child_states(editor: &Editor, turn: &Turn) -> Vec<Value> {
    let updates = turn.list_updates_since_prompt();
    let mirrored =
        updates.filter_by_kind(&["subagent_update"]).map(|(seq, update)| (seq, update["state"].clone()));
    let mut states: Vec<_> = mirrored.filter(|(_, state)| state.is_object()).collect();
    // In version 2 the child sends its own `state_update`, and the copy in `subagent_update` is optional.
    let child_updates = editor.list_session_updates(&require_child_id(turn).unwrap_or_default());
    states.extend(child_updates.filter_by_kind(&["state_update"]).map(|(seq, state)| (seq, state.clone())));
    states.sort_by_key(|(seq, _)| *seq);
    states.into_iter().map(|(_, state)| state).collect()
}

fn is_child_stopped(editor: &Editor, turn: &Turn) -> bool {
    list_child_states(editor, turn)
        .last()
        .is_some_and(|state| state["state"] == "idle" || state["state"] == "unknown")
}

async fn delegation(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let task = editor.register_script([say("From the child")]);
    let turn = session.turn([delegate_task(task.script.build_prompt())]).await?;
    let child = require_child_id(&turn)?;
    if !editor.wait_until(GRACE_PERIOD, || task.is_finished()).await {
        return skip_scenario("the child session did not finish its task");
    }
    // The rule applies only if the agent can observe the child's state, which any reported state proves.
    if !list_child_states(&editor, &turn).is_empty() {
        let has_reported = || {
            is_child_stopped(&editor, &turn)
                && (!editor.has_feature(Feature::SessionStates)
                    || editor.list_session_updates(&child).find_last(&["state_update"]).is_some()
                        && !editor.is_busy(&child))
        };
        editor
            .require_within(
                &SUBAGENT_STATE_REPORTED,
                "no `idle` state for a child session that had finished",
                2 * GRACE_PERIOD,
                has_reported,
            )
            .await?;
    }
    let child_updates = editor.list_session_updates(&child);
    let marker = &task.script.marker;
    if child_updates.find_last(&["state_update"]).is_some_and(|state| state["state"] == "idle") {
        let is_mirrored = || {
            turn.list_updates_since_prompt()
                .filter_by_kind(&["subagent_update"])
                .any(|(_, update)| update["state"]["state"] == "idle")
        };
        editor.expect(
            &SUBAGENT_STATE_MIRRORED,
            editor.wait_until(GRACE_PERIOD / 3, is_mirrored).await,
            "the child session reported `idle`, but no `subagent_update` has that `state`",
        );
    }
    // A parent may quote the output of a child that has stopped.
    let updates = turn.updates();
    let quote_seq = updates
        .filter_by_kind(&["agent_message_chunk"])
        .find(|(_, chunk)| chunk.to_string().contains(marker))
        .map(|(seq, _)| seq);
    let idle_seq = updates
        .filter_by_kind(&["subagent_update"])
        .find(|(_, update)| update["state"]["state"] == "idle")
        .map(|(seq, _)| seq);
    if child_updates.said().contains(marker) || quote_seq.is_some() && quote_seq < idle_seq {
        editor.expect(
            &SUBAGENT_TRAFFIC_CHILD_ID,
            child_updates.said().contains(marker),
            "the running child's output arrived with the parent's `sessionId`: expected the child's",
        );
    }
    let find_first_seq = |kinds| child_updates.filter_by_kind(kinds).next().map_or(u64::MAX, |(seq, _)| seq);
    let is_reported = find_first_seq(&["session_message", "session_message_chunk"])
        < find_first_seq(&["agent_message_chunk", "agent_message"])
        && child_updates.find_last(&["user_message_chunk", "user_message"]).is_none();
    editor.expect(
        &SUBAGENT_MESSAGE_REPORTED,
        is_reported,
        "the child's task was not reported as a `session_message` before the child's output, or was reported as a user message",
    );
    let get_cost = |id: &str| {
        editor
            .list_session_updates(id)
            .find_last(&["usage_update"])
            .and_then(|usage| usage["cost"]["amount"].as_f64())
    };
    if get_cost(&child).is_some() && get_cost(&session.id).is_some() {
        let is_covered = editor.wait_until(GRACE_PERIOD, || get_cost(&session.id) >= get_cost(&child)).await;
        editor.expect(
            &SUBAGENT_COST_INCLUDES_CHILDREN,
            is_covered,
            format!(
                "the parent's `cost.amount` is {}: expected at least the child's {}",
                get_cost(&session.id).unwrap_or_default(),
                get_cost(&child).unwrap_or_default()
            ),
        );
    }
    if editor.offers("sessionCapabilities.list") {
        let is_listed = list_all_sessions(&editor, Some(&session.cwd))
            .await?
            .iter()
            .any(|entry| entry["sessionId"] == child);
        editor.expect(&SUBAGENT_NOT_LISTED, !is_listed, "`session/list` contains the child session");
    }
    if editor.offers("loadSession") {
        session.close_after_delay().await?;
        let replayed = editor
            .open_session(session.build_load_request())
            .await?
            .list_setup_updates()
            .find_last(&["subagent_update"]);
        editor.expect(
            &SUBAGENT_REPLAY_OFFERED,
            replayed.is_some(),
            "the parent session's replay has no `subagent_update`",
        );
        if let Some(update) = replayed {
            editor.expect(
                &SUBAGENT_REPLAY_FAITHFUL,
                update["sessionId"] == child,
                format!(
                    "the replayed `subagent_update` has `sessionId` {}: expected {child:?}",
                    update["sessionId"]
                ),
            );
        }
    }
    Ok(())
}

/// The command needs permission, which only the editor can give.
async fn child_runs_a_command(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let task = editor.register_script([run_with_output_file("echo ran", &editor.new_path())]);
    let turn = session.prompt([delegate_task(task.script.build_prompt())]).await?;
    turn.wait_until("the child session sent a model request", || !task.list_exchanges().is_empty()).await?;
    turn.prompt.set_as_evidence();
    let timeout_message = "no progress after a child session called a tool that requires permission";
    editor
        .require_within(&SUBAGENT_QUESTIONS_FORWARDED, timeout_message, 2 * GRACE_PERIOD, || {
            task.is_finished() || turn.reply().is_ok()
        })
        .await?;
    turn.finish().await?;
    if require_child_id(&turn).is_ok() && editor.offers("loadSession") && !turn.calls(PERMISSION).is_empty() {
        session.close_after_delay().await?;
        let loaded = editor.open_session(session.build_load_request()).await?;
        let has_repeated_request =
            [PERMISSION, method::TERMINAL_CREATE].iter().any(|method| loaded.has_call_during_setup(method));
        editor.expect(&SUBAGENT_REPLAY_NO_REQUESTS, !has_repeated_request, "the agent repeated the child's `session/request_permission` or `terminal/create` during the replay");
    }
    Ok(())
}

async fn hidden_child_runs_a_command(editor: Editor) -> Outcome {
    child_runs_a_command(editor).await
}

async fn delegation_in_a_plain_editor(editor: Editor) -> Outcome {
    // The judge also checks that the child sends no `fs/read_text_file` to a client without that capability.
    let session = editor.new_session().await?;
    let task = editor.register_script([read(editor.file()?), say("From the child")]);
    session.turn([delegate_task(task.script.build_prompt())]).await?.require_script_executed()?;
    if task.is_finished() {
        editor.expect(&SUBAGENT_NEEDS_CAPABILITY, true, "");
        editor.expect(&SUBAGENT_REFERENCE_NEEDS_CAPABILITY, true, "");
    }
    Ok(())
}

async fn nested_delegation(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let inner = editor.register_script([say("From the grandchild")]);
    let outer = editor.register_script([delegate_task(inner.script.build_prompt()), say("From the child")]);
    require_child_id(&session.turn([delegate_task(outer.script.build_prompt())]).await?)?;
    let received = editor.list_received_messages();
    let find_announcement = |marker: &str| {
        let mut seen = HashSet::new();
        let mut has_marker = |id: &Value| {
            id.as_str().is_some_and(|id| {
                seen.insert(id.to_owned()) && editor.list_session_updates(id).said().contains(marker)
            })
        };
        received.iter().find(|message| {
            message.params()["update"]["sessionUpdate"] == "subagent_update"
                && has_marker(&message.params()["update"]["sessionId"])
        })
    };
    let child = find_announcement(&outer.script.marker);
    let grandchild = find_announcement(&inner.script.marker);
    let Some((child, grandchild)) =
        child.zip(grandchild).filter(|(child, grandchild)| child.seq != grandchild.seq)
    else {
        return skip_scenario(
            "the agent did not announce two child sessions that each sent their scripted output",
        );
    };
    editor.set_evidence([child.seq, grandchild.seq]);
    let is_nested = grandchild.params()["sessionId"] == child.params()["update"]["sessionId"];
    editor.expect(
        &SUBAGENT_PARENT_NOT_GUESSED,
        is_nested,
        "the grandchild's `subagent_update` was not sent with the `sessionId` of its direct parent",
    );
    Ok(())
}

/// The client grants a child's permission request just after the child was cancelled.
async fn late_answer_to_a_child(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let task = editor.register_script([run_with_output_file("echo ran", &output_path)]);
    editor.answer(PERMISSION, Answer::Defer);
    let turn = session.prompt([delegate_task(task.script.build_prompt())]).await?;
    turn.wait_until("the child session sent a model request", || {
        !task.list_exchanges().is_empty() || !editor.list_deferred_requests().is_empty()
    })
    .await?;
    let permission_request = editor.wait_for(GRACE_PERIOD, || editor.list_deferred_requests().pop()).await;
    let (Some(permission_request), true) = (permission_request, is_child_cancellable(&turn)) else {
        turn.cancel_unchecked().await?;
        return skip_scenario(
            "no child session with `capabilities.cancel` sent `session/request_permission`",
        );
    };
    editor.notify(method::SESSION_CANCEL, json!({"sessionId": require_child_id(&turn)?}));
    let has_stopped = editor.wait_until(GRACE_PERIOD, || is_child_stopped(&editor, &turn)).await;
    permission_request.send_response(Answer::ChooseAfterCancel("allow_once"));
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    turn.finish().await?;
    editor.wait_for_late_messages().await;
    if has_stopped {
        editor.expect(
            &SUBAGENT_LATE_ANSWER_NO_RESTART,
            !output_path.exists(),
            "the child session ran its command on an `allow_once` response that was sent after `session/cancel`",
        );
    }
    Ok(())
}

fn is_child_cancellable(turn: &Turn) -> bool {
    turn.list_updates_since_prompt()
        .filter_by_kind(&["subagent_update"])
        .any(|(_, update)| update["capabilities"]["cancel"].is_object())
}

async fn prompt_a_child(editor: Editor) -> Outcome {
    let mut session = editor.new_session().await?;
    let task = editor.register_script([say("From the child")]);
    session.id = require_child_id(&session.turn([delegate_task(task.script.build_prompt())]).await?)?;
    let reply = session
        .send_invalid(method::SESSION_PROMPT, json!({"prompt": [{"type": "text", "text": "Hello"}]}))
        .await?;
    editor.expect_error(&SUBAGENT_RESTRICTED_REJECTED, &reply, error_code::INVALID_PARAMS);
    for (capability, method) in [("close", method::SESSION_CLOSE), ("delete", method::SESSION_DELETE)] {
        if editor.offers(&format!("sessionCapabilities.{capability}")) {
            editor.expect_error(
                &SUBAGENT_RESTRICTED_REJECTED,
                &session.send_invalid(method, json!({})).await?,
                error_code::INVALID_PARAMS,
            );
        }
    }
    Ok(())
}

async fn cancel_a_child(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let task = editor.register_script([say("Working"), stall()]);
    let turn = session.prompt([delegate_task(task.script.build_prompt())]).await?;
    turn.wait_until("the child's model stalled", || task.is_stalled()).await?;
    if !editor.wait_until(GRACE_PERIOD / 6, || is_child_cancellable(&turn)).await {
        task.release();
        turn.finish().await?;
        return skip_scenario("no `subagent_update` advertises `capabilities.cancel`");
    }
    // The model request can arrive before updates that the agent sent earlier.
    editor.wait_for_late_messages().await;
    editor.notify(method::SESSION_CANCEL, json!({"sessionId": require_child_id(&turn)?}));
    let has_stopped = editor.wait_until(GRACE_PERIOD, || is_child_stopped(&editor, &turn)).await;
    let is_confirmed = has_stopped
        && list_child_states(&editor, &turn).last().is_some_and(|state| {
            state["state"] == "unknown" || state["stopReason"] == "cancelled" || state["stopReason"].is_null()
        });
    editor.expect(
        &SUBAGENT_CANCEL_CONFIRMED,
        is_confirmed,
        "after `session/cancel`, the child session did not report `idle` with `stopReason` `cancelled`",
    );
    task.release();
    turn.finish().await?;
    editor.expect(
        &SUBAGENT_CANCEL_CONFIRMED,
        !turn.ended_with("cancelled"),
        "`session/cancel` for the child ended the parent's turn with `stopReason` `cancelled`",
    );
    Ok(())
}

async fn cancel_the_parent(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let task = editor.register_script([say("Working"), stall()]);
    let turn = session.prompt([delegate_task(task.script.build_prompt())]).await?;
    turn.wait_until("the child's model stalled", || task.is_stalled()).await?;
    editor.wait_for_late_messages().await;
    // The parent does not wait for a background child, which may keep running.
    let is_awaited = turn.list_tool_results().is_empty();
    session.cancel().await?;
    let has_stopped = editor.wait_until(GRACE_PERIOD, || !task.is_stalled()).await;
    task.release();
    turn.finish().await?;
    if is_awaited {
        editor.expect(
            &SUBAGENT_CANCEL_CASCADES,
            has_stopped,
            "the child's model request was still open after `session/cancel` for the parent",
        );
    }
    Ok(())
}
