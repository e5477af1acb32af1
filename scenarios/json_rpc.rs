//! Request ids, and concurrent requests in both directions.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(every_kind_of_id: RPC_RESPONSE_ID_PRESERVED),
        scenario!(request_during_question: RPC_DUPLEX, RPC_ID_SPACES_SEPARATE).scripted(),
        scenario!(answers_in_reverse: RPC_CLIENT_RESPONSES_ANY_ORDER).scripted(),
    ]
}

/// The judge checks the `id` of each response. The ids 0 and "" detect agents that test an id for truthiness.
async fn every_kind_of_id(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (method, params) = session.build_noop_request();
    for id in [
        json!(0),
        json!(-1),
        json!(9_007_199_254_740_991_u64),
        json!("7000"),
        json!("a1b2c3d4-uuid"),
        json!(""),
    ] {
        editor.start_request_with_id(id, method, params.clone()).wait_for_reply().await?;
    }
    Ok(())
}

/// While its permission request is pending, the agent responds to a client request, even one with the same
/// `id`.
async fn request_during_question(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    let (method, params) = session.build_noop_request();
    editor.attribute_timeout_to(&RPC_DUPLEX);
    editor.request(method, params.clone()).await?;
    editor.expect(&RPC_DUPLEX, true, "");

    let id = &permission_request.request.value["id"];
    if *id != turn.prompt.id && (id.is_i64() || id.is_string()) {
        editor.attribute_timeout_to(&RPC_ID_SPACES_SEPARATE);
        editor.start_request_with_id(id.clone(), method, params).wait_for_reply().await?;
        editor.expect(&RPC_ID_SPACES_SEPARATE, true, "");
    }
    permission_request.send_response(Answer::Choose("reject_once"));
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    turn.finish().await
}

/// Two permission requests are pending, and the client responds to the second one first.
async fn answers_in_reverse(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_paths = [editor.new_path(), editor.new_path()];
    editor.answer(PERMISSION, Answer::Defer);
    let turn = session
        .prompt([together(
            output_paths.iter().map(|output_path| run_with_output_file("echo ran", output_path)),
        )])
        .await?;
    turn.wait_for_deferred_request().await?;
    editor.wait_for_late_messages().await;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let permission_requests = editor.list_deferred_requests();
    let first_path_index = permission_requests.first().and_then(|permission_request| {
        output_paths.iter().position(|output_path| permission_request.mentions_file(output_path))
    });
    let ([first, second], Some(first_index)) = (&permission_requests[..], first_path_index) else {
        for permission_request in &permission_requests {
            permission_request.send_response(Answer::Choose("reject_once"));
        }
        turn.finish().await?;
        return skip_scenario(
            "the agent did not have two distinguishable `session/request_permission` requests pending at once",
        );
    };
    second.send_response(Answer::Choose("allow_once"));
    let early_index = editor
        .wait_for(GRACE_PERIOD, || output_paths.iter().position(|output_path| output_path.exists()))
        .await;
    // If the agent waits for both responses, only a rejection shows which response it matched to which
    // request.
    first.send_response(Answer::Choose(if early_index.is_some() { "allow_once" } else { "reject_once" }));
    turn.finish().await?;
    let is_swapped = early_index
        .map_or(output_paths[first_index].exists() && !output_paths[1 - first_index].exists(), |index| {
            index == first_index
        });
    editor.expect(
        &RPC_CLIENT_RESPONSES_ANY_ORDER,
        !is_swapped,
        "the response to the second `session/request_permission` allowed the command of the first",
    );
    Ok(())
}
