//! WebSocket and Streamable HTTP. The judge reads each probe's status from the transcript.

use acp_conform::scenario::prelude::*;
use acp_conform::transcript::HttpRequestKind::{self, *};

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(binary_message: WS_BINARY_IGNORED).isolated(Process),
        scenario!(http_2: HTTP_VERSION_2),
        scenario!(wrong_media_types: HTTP_POST_CONTENT_TYPE, HTTP_GET_ACCEPT).isolated(Process),
        scenario!(wrong_connection_ids: HTTP_CONNECTION_ID_MISSING, HTTP_CONNECTION_ID_UNKNOWN)
            .isolated(Process),
        scenario!(no_session_id: HTTP_SESSION_ID_MISSING).isolated(OffContract),
        scenario!(batch: HTTP_BATCH_REJECTED).isolated(Process),
        scenario!(delete: HTTP_DELETE).isolated(Process),
        scenario!(dropped_connection: REMOTE_SESSION_SURVIVES),
    ]
}

async fn binary_message(editor: Editor) -> Outcome {
    editor.send_binary_request();
    editor.attribute_timeout_to(&WS_BINARY_IGNORED);
    editor.new_session().await?;
    editor.wait_for_late_messages().await;
    Ok(())
}

async fn send_probes(editor: &Editor, probes: &[HttpRequestKind]) -> Outcome {
    for &probe in probes {
        editor.send_http_probe(probe).await;
    }
    Ok(())
}

async fn http_2(editor: Editor) -> Outcome {
    send_probes(&editor, &[Http2]).await
}

async fn wrong_media_types(editor: Editor) -> Outcome {
    send_probes(&editor, &[PostAsText, GetAsJson]).await
}

async fn wrong_connection_ids(editor: Editor) -> Outcome {
    send_probes(
        &editor,
        &[
            GetWithoutConnection,
            PostWithoutConnection,
            GetUnknownConnection,
            PostUnknownConnection,
            DeleteWithoutConnection,
        ],
    )
    .await
}

async fn no_session_id(editor: Editor) -> Outcome {
    editor.new_session().await?;
    send_probes(&editor, &[PostWithoutSession]).await
}

async fn batch(editor: Editor) -> Outcome {
    send_probes(&editor, &[PostBatch]).await
}

async fn delete(editor: Editor) -> Outcome {
    editor.new_session().await?;
    let has_ended = editor.disconnect(GRACE_PERIOD).await;
    editor.set_evidence([]);
    editor.expect(
        &HTTP_DELETE,
        has_ended,
        format!(
            "the connection's event stream was still open {} s after the DELETE request",
            GRACE_PERIOD.as_secs()
        ),
    );
    send_probes(&editor, &[PostAfterDelete]).await
}

async fn dropped_connection(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let restore_request = if editor.has_feature(Feature::ReplayOnResume) {
        session.build_resume_request()
    } else {
        session.build_restore_request()?
    };
    // An agent may persist only sessions that have at least one turn.
    session.turn([say("Before")]).await?.reply()?.require_ok()?;
    editor.reconnect().await?;
    editor.open_session(restore_request).await.map(drop)
}
