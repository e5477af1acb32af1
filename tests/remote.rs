//! WebSocket and Streamable HTTP, end to end, against servers that the tests set up on loopback.
#![cfg(target_os = "linux")]

#[path = "remote/servers.rs"]
mod servers;
mod support;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use acp_conform::Transport;
use acp_conform::judge::Level;
use acp_conform::report::{Reason, RuleStatus, ScenarioStatus, Verdict};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::http::{HeaderMap, Method, StatusCode, Version};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use servers::{ProxiedRequest, RUNTIME, ReferenceServer, find_free_port, start_proxy, start_server};
use support::{PROGRAM, RunOutput, run_doctor, run_harness, run_in_directory, run_subcommand};

const SCHEMES: [(&str, Transport); 2] = [("ws", Transport::WebSocket), ("http", Transport::Http)];
const SESSION_ID_HEADER: &str = "acp-session-id";

fn split_arguments(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// Returns the options that make the harness launch a reference agent for `scheme`.
fn build_launch_options(scheme: &str) -> String {
    format!("--agent reference --url {scheme}://127.0.0.1:{{port}}/acp")
}

/// Runs the harness against `url`, which is served by the already running `agent`.
fn run_against_server(agent: &ReferenceServer, url: &str, options: &str) -> RunOutput {
    run_harness(&split_arguments(&format!("--url {url} --model-port {} {options}", agent.model_port)))
}

fn find_rule_status(run: &RunOutput, rule: &str) -> Option<RuleStatus> {
    run.report.rules.iter().find(|result| result.id == rule).map(|result| result.status)
}

#[track_caller]
fn assert_doctor_cause(options: &str, cause: &str, fix: &str) {
    let checkup = run_doctor(&split_arguments(options));
    assert_eq!(checkup.cause.map_or("healthy".to_owned(), |cause| cause.to_string()), cause, "{checkup:?}");
    assert!(checkup.fix.as_deref().unwrap_or_default().contains(fix), "{checkup:?}");
}

#[test]
fn reference_agent_passes_and_only_rules_of_the_selected_transport_are_listed() {
    for (scheme, transport) in SCHEMES {
        let filters = "--filter remote:: --filter load_after_restart --filter subagents::delegation$";
        let run =
            run_harness(&split_arguments(&format!("{} --strict {filters}", build_launch_options(scheme))));
        assert_eq!((run.status, run.report.transport), (0, Some(transport)), "{}", run.stdout);
        assert!(
            run.report.scenarios.iter().all(|scenario| scenario.status == ScenarioStatus::Passed),
            "{}",
            run.stdout
        );
        for rule in &run.report.rules {
            match rule.id.split('.').next().unwrap() {
                prefix if prefix == scheme || prefix == "remote" => {
                    assert_eq!(rule.status, RuleStatus::Passed, "{}", rule.id)
                }
                prefix => assert!(!["ws", "http"].contains(&prefix), "{}", rule.id),
            }
        }
        assert_eq!(find_rule_status(&run, "transport.stdout.only-acp"), None);
        assert_eq!(find_rule_status(&run, "session.new.response-first").is_some(), scheme == "ws");
    }
}

#[test]
fn run_rerun_merge_and_check_report_the_same_violation() {
    for (scheme, transport) in SCHEMES {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let expected = BTreeSet::from(["prompt.cancel.stop-reason"]);
        let run_with_options = |options: &str| {
            let agent = format!(
                "{} -- {PROGRAM} agent --listen {{port}} --fault cancel-ends-turn",
                build_launch_options(scheme)
            );
            run_in_directory(
                directory,
                &split_arguments(&format!(
                    "--filter cancel_mid_stream --filter plain_turn {options} {agent}"
                )),
            )
        };
        let full_run =
            run_with_options("--transcripts traffic --snapshots snapshots --baseline known.txt --bless");
        assert_eq!(full_run.collect_violated_rules(), expected);
        for shard in ["1/2", "2/2"] {
            let run =
                run_with_options(&format!("--shard {shard} --snapshots snapshots --baseline known.txt"));
            assert_eq!(run.status, 0, "{}", run.stdout);
            std::fs::rename(directory.join("report.json"), directory.join(&shard[..1])).unwrap();
        }
        let rerun = shlex::split(full_run.report.findings[0].rerun.as_ref().unwrap()).unwrap();
        let rerun: Vec<_> = rerun[2..].iter().map(String::as_str).collect();
        for (command, arguments) in [("merge", &["1", "2"][..]), ("check", &["traffic"]), ("run", &rerun)] {
            let repeated_run = run_subcommand(directory, command, arguments);
            assert_eq!(
                (repeated_run.collect_violated_rules(), repeated_run.report.transport),
                (expected.clone(), Some(transport)),
                "{command}"
            );
        }
    }
}

#[test]
fn fuzzing_the_reference_agent_produces_no_finding() {
    for (scheme, _) in SCHEMES {
        let options = format!("{} --seed 1 --cases 25", build_launch_options(scheme));
        let run = run_subcommand(tempfile::tempdir().unwrap().path(), "fuzz", &split_arguments(&options));
        assert_eq!((run.status, run.collect_violated_rules()), (0, BTreeSet::new()), "{}", run.stdout);
        assert_eq!(find_rule_status(&run, "transport.read.any-json"), Some(RuleStatus::Passed));
    }
}

#[test]
fn running_server_gets_no_logout_and_one_delete_per_connection() {
    let agent = ReferenceServer::listen();
    let (url, log) = start_proxy(&agent, ProxiedRequest::forward);
    let run = run_against_server(
        &agent,
        &url,
        "--filter log_out_and_in --filter resume_after_restart --filter read_write_run",
    );
    assert_eq!((run.status, run.collect_violated_rules()), (0, BTreeSet::new()), "{}", run.stdout);
    let skipped = run.report.scenarios.iter().filter(|scenario| scenario.status == ScenarioStatus::Skipped);
    let skipped: Vec<_> = skipped.map(|scenario| &scenario.name).collect();
    assert_eq!(skipped, ["authentication::log_out_and_in", "session_restore::resume_after_restart"]);

    let log = log.lock().unwrap().clone();
    let count = |method: &str| log.iter().filter(|request| request.message["method"] == method).count();
    let deletes = log.iter().filter(|request| request.head.method == Method::DELETE).count();
    assert_eq!((count("logout"), count("initialize")), (0, deletes));

    let incomplete = support::run_harness(&["--url", &url]).report.incomplete.unwrap();
    assert!(
        incomplete.reason == Reason::ModelUnreached && incomplete.fix.contains("--model-port"),
        "{incomplete:?}"
    );
}

/// The server requires HTTP/2 and two cookies, returns 404 for a session until a POST references it, and delays
/// session streams.
#[test]
fn strictly_conforming_http_server_produces_no_finding() {
    let agent = ReferenceServer::listen();
    let known_sessions = Arc::new(Mutex::new(BTreeSet::new()));
    let (url, _) = start_proxy(&agent, move |request: ProxiedRequest| {
        let names =
            [SESSION_ID_HEADER, "acp-connection-id"].map(|name| request.header(name).map(str::to_owned));
        let is_session_stream = request.head.method == Method::GET && names[0].is_some();
        let is_unknown = is_session_stream && !known_sessions.lock().unwrap().contains(&names);
        known_sessions.lock().unwrap().extend((request.head.method == Method::POST).then_some(names));
        async move {
            match (request.message["method"] == "initialize", request.header("cookie")) {
                _ if request.head.version != Version::HTTP_2 => {
                    StatusCode::HTTP_VERSION_NOT_SUPPORTED.into_response()
                }
                (true, _) => ([("set-cookie", "node=7")], request.forward().await).into_response(),
                (_, cookies)
                    if !cookies
                        .is_some_and(|header| header.contains("node=7") && header.contains("mine=1")) =>
                {
                    StatusCode::BAD_GATEWAY.into_response()
                }
                _ if is_unknown => StatusCode::NOT_FOUND.into_response(),
                _ if is_session_stream => request.forward().await.map(|body| {
                    let delay_chunk = |chunk| async {
                        tokio::time::sleep(Duration::from_millis(5)).await;
                        chunk
                    };
                    Body::from_stream(body.into_data_stream().then(delay_chunk))
                }),
                _ => request.forward().await,
            }
        }
    });
    let run = run_against_server(
        &agent,
        &url,
        "--header Cookie:mine=1 --filter session_restore::load$ --filter dropped_connection",
    );
    assert_eq!((run.status, run.collect_violated_rules()), (0, BTreeSet::new()), "{}", run.stdout);
    for rule in ["session.load.replay-order", "remote.session-survives"] {
        assert_eq!(find_rule_status(&run, rule), Some(RuleStatus::Passed), "{rule}");
    }
}

#[test]
fn rejected_post_is_not_a_missing_response_and_http_2_never_fails_a_run() {
    let agent = ReferenceServer::listen();
    let (url, _) =
        start_proxy(&agent, async |request: ProxiedRequest| match request.message["method"].as_str() {
            Some("session/cancel") => StatusCode::TOO_MANY_REQUESTS.into_response(),
            Some("session/levitate") => StatusCode::BAD_REQUEST.into_response(),
            _ if request.head.version == Version::HTTP_2 => std::future::pending().await,
            _ => request.forward().await,
        });
    let run = run_against_server(&agent, &url, "--filter cancel_mid_stream");
    assert_eq!((run.status, run.report.reason), (3, Some(Reason::Limit)), "{}", run.stdout);
    assert_eq!(run.collect_violated_rules(), ["http.post.accepted"].into());
    let run = run_against_server(&agent, &url, "--filter errors::unknown_method");
    assert_eq!((run.status, run.collect_violated_rules()), (0, [].into()), "{}", run.stdout);
    let run = run_against_server(&agent, &url, "--filter http_2 --strict --timeout 2");
    assert_eq!((run.status, run.collect_violated_rules()), (0, ["http.version-2"].into()), "{}", run.stdout);
}

#[test]
fn tokens_are_sent_to_the_server_and_masked_in_all_output() {
    const TOKENS: [&str; 3] = ["in-the-header", "in-the-query", "in-the-userinfo"];
    let agent = ReferenceServer::listen();
    let directory = tempfile::tempdir().unwrap();
    let (url, log) = start_proxy(&agent, async |request: ProxiedRequest| {
        match request.message["method"] == "session/list" {
            true => {
                let error = json!({"code": -32603, "message": format!("{}\n{:?}", request.head.uri, request.head.headers)});
                axum::Json(json!({"jsonrpc": "2.0", "id": request.message["id"], "error": error}))
                    .into_response()
            }
            false => request.forward().await,
        }
    });
    let url = url.replace("://", "://me:in-the-userinfo@") + "?token=in-the-query";
    let options = format!(
        "--url {url} --model-port {} --header X-Api-Key:in-the-header --filter list_empty --verbose --transcripts . --report html=page --report junit=junit",
        agent.model_port
    );
    let run = run_in_directory(directory.path(), &split_arguments(&options));
    assert!(log.lock().unwrap().iter().all(|request| request.header("x-api-key") == Some(TOKENS[0])));
    let rerun = run.report.findings[0].rerun.clone().unwrap();
    assert!(rerun.contains("--header 'X-Api-Key: [masked]'") && rerun.contains("?token=[masked]"), "{rerun}");
    let files = directory
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    let all_output = files.collect::<String>() + &run.stdout + &run.stderr;
    assert!(
        all_output.contains("x-api-key") && !TOKENS.iter().any(|token| all_output.contains(token)),
        "{all_output}"
    );
}

#[test]
fn doctor_diagnoses_connection_failures() {
    let agent = ReferenceServer::listen();
    let unauthorized_address =
        start_server(Router::new().fallback(async || (StatusCode::UNAUTHORIZED, "no token")));
    for (scheme, _) in SCHEMES {
        let url = format!("--url {scheme}://{}", agent.address);
        assert_doctor_cause(&format!("{url}/acp"), "healthy", "");
        assert_doctor_cause(&format!("{url}/apc"), "wrong-path", "/acp");
        assert_doctor_cause(&format!("{url}/acp --cwd /nowhere/at/all"), "bad-cwd", "--cwd");
        assert_doctor_cause(
            &format!("--url {scheme}://127.0.0.1:{}/acp", find_free_port()),
            "refused",
            "Start the server",
        );
        assert_doctor_cause(
            &format!("--url {scheme}://{unauthorized_address}/acp"),
            "unauthorized",
            "--header",
        );
        assert_doctor_cause(&format!("--url {scheme}s://{}/acp", agent.address), "unreachable", "no TLS");
        let launch = format!("--url {scheme}://127.0.0.1:{{port}}/acp --startup-timeout 0.5");
        assert_doctor_cause(&format!("{launch} -- sleep 9"), "refused", "{port}");
        assert_doctor_cause(&format!("{launch} -- false"), "early-exit", "false");
    }
    assert_doctor_cause(&format!("--url ws://{}/acp -- sleep 9", agent.address), "port-in-use", "{port}");
}

#[test]
fn certificate_requires_a_trusted_ca_and_a_matching_host_name() {
    let agent = ReferenceServer::listen();
    let directory = tempfile::tempdir().unwrap();
    let port = servers::start_tls_proxy(&agent, directory.path());
    let ca_option = format!("--ca-cert {}", directory.path().join("ca.pem").display());
    for scheme in ["wss", "https"] {
        assert_doctor_cause(&format!("--url {scheme}://localhost:{port}/acp"), "certificate", "--ca-cert");
        assert_doctor_cause(
            &format!("--url {scheme}://127.0.0.1:{port}/acp {ca_option}"),
            "certificate",
            "host name",
        );
        assert_doctor_cause(&format!("--url {scheme}://localhost:{port}/acp {ca_option}"), "healthy", "");
    }
}

#[test]
fn a_redirect_is_followed_only_within_its_origin() {
    let agent = ReferenceServer::listen();
    let (other_origin_url, log) = start_proxy(&agent, ProxiedRequest::forward);
    let redirector_address =
        start_server(Router::new().fallback(async move || Redirect::temporary(&other_origin_url)));
    for (scheme, _) in SCHEMES {
        assert_doctor_cause(
            &format!("--url {scheme}://{redirector_address}/acp --header X-Api-Key:hunter2"),
            "redirect",
            "--url",
        );
    }
    assert_eq!(log.lock().unwrap().len(), 0);
    let (url, _) = start_proxy(&agent, async |request: ProxiedRequest| match request.head.uri.path() {
        "/acp" => Redirect::temporary("/acp/").into_response(),
        _ => request.forward().await,
    });
    assert_doctor_cause(&format!("--url {url}"), "healthy", "");
}

/// How a server fails instead of responding to `session/list`.
#[derive(Clone, Copy, Debug)]
enum ServerFailure {
    Drop,
    Stall,
    Endless,
}

fn assert_verdict(failure: ServerFailure, run: &RunOutput) {
    let musts = run.report.findings.iter().filter(|finding| finding.level == Level::Must);
    let outcome =
        (run.report.verdict, run.report.reason, musts.map(|finding| finding.rule.as_str()).collect());
    let expected = match failure {
        ServerFailure::Drop | ServerFailure::Stall => {
            (Verdict::NotConformant, None, vec!["rpc.response.sent"])
        }
        ServerFailure::Endless => (Verdict::Incomplete, Some(Reason::Limit), vec![]),
    };
    assert_eq!(outcome, expected, "{failure:?}: {}", run.stdout);
}

fn get_timeout_options(failure: ServerFailure) -> &'static str {
    if matches!(failure, ServerFailure::Stall) {
        "--filter list_empty --timeout 1.5"
    } else {
        "--filter list_empty"
    }
}

#[test]
fn dropped_stalled_or_unbounded_event_stream_produces_a_verdict() {
    let agent = ReferenceServer::listen();
    for failure in [ServerFailure::Drop, ServerFailure::Stall, ServerFailure::Endless] {
        let inject_failure = move |chunk: Result<Bytes, axum::Error>| match (chunk, failure) {
            (Ok(chunk), _) if !String::from_utf8_lossy(&chunk).contains("\"sessions\"") => {
                stream::iter([Ok(chunk)]).boxed()
            }
            (_, ServerFailure::Drop) => stream::iter([Err("dropped")]).boxed(),
            (_, ServerFailure::Stall) => stream::pending().boxed(),
            (_, ServerFailure::Endless) => stream::repeat(Ok(Bytes::from("data: ".repeat(100_000)))).boxed(),
        };
        let (url, _) = start_proxy(&agent, move |request: ProxiedRequest| async move {
            request
                .forward()
                .await
                .map(|body| Body::from_stream(body.into_data_stream().flat_map(inject_failure)))
        });
        assert_verdict(failure, &run_against_server(&agent, &url, get_timeout_options(failure)));
    }
}

/// A minimal WebSocket agent that injects `failure` on `session/list`.
async fn serve_faulty_agent(mut socket: WebSocket, failure: ServerFailure) -> Result<(), axum::Error> {
    while let Some(Ok(Message::Text(text))) = socket.recv().await {
        let request: Value = serde_json::from_str(&text).unwrap();
        let result = match (request["method"].as_str().unwrap(), failure) {
            ("initialize", _) => {
                json!({"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"list": {}}}})
            }
            ("session/new", _) => json!({"sessionId": request["id"].to_string()}),
            ("session/list", ServerFailure::Drop) => break,
            ("session/list", ServerFailure::Stall) => continue,
            ("session/list", ServerFailure::Endless) => json!(null),
            _ => json!({"stopReason": "end_turn"}),
        };
        let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string();
        socket.send(Message::text(if result.is_null() { " ".repeat(65 << 20) } else { response })).await?;
    }
    Ok(())
}

#[test]
fn dropped_stalled_or_oversized_websocket_message_produces_a_verdict() {
    for failure in [ServerFailure::Drop, ServerFailure::Stall, ServerFailure::Endless] {
        let address = start_server(Router::new().fallback(async move |upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(async move |socket| _ = serve_faulty_agent(socket, failure).await)
        }));
        assert_verdict(
            failure,
            &run_harness(&split_arguments(&format!(
                "--url ws://{address} --model none {}",
                get_timeout_options(failure)
            ))),
        );
    }
}

#[test]
fn incomplete_first_response_times_out() {
    let build_endless_body = || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    let unresponsive_address = start_server(Router::new().fallback(std::future::pending::<Response>));
    let endless_body_address = start_server(Router::new().fallback(async move || build_endless_body()));
    for url in [
        format!("ws://{unresponsive_address}"),
        format!("http://{unresponsive_address}"),
        format!("http://{endless_body_address}"),
    ] {
        let run = run_harness(&["--url", &url, "--startup-timeout", "0.5"]);
        assert_eq!((run.status, run.report.reason), (3, Some(Reason::Timeout)), "{}", run.stdout);
    }
}

#[test]
fn reference_agent_rejects_cross_origin_requests() {
    let agent = ReferenceServer::listen();
    let get_status_for_origin = |origin: &str| {
        let headers = HeaderMap::from_iter([("origin".parse().unwrap(), origin.parse().unwrap())]);
        let request =
            servers::build_http_client().delete(format!("http://{}/acp", agent.address)).headers(headers);
        RUNTIME.block_on(async { request.send().await.unwrap().status().as_u16() })
    };
    let origins = ["https://example.com", "http://localhost.example.com", "null", "http://localhost:3000"];
    assert_eq!(origins.map(get_status_for_origin), [403, 403, 403, 400]);
    let cross_origin_options =
        format!("--url ws://{}/acp --header Origin:https://example.com", agent.address);
    assert_doctor_cause(&cross_origin_options, "unauthorized", "");
}

#[test]
fn preset_sets_the_url_and_headers() {
    let agent = ReferenceServer::listen();
    let directory = tempfile::tempdir().unwrap();
    let (url, log) = start_proxy(&agent, ProxiedRequest::forward);
    let preset = directory.path().join("mine.toml");
    std::fs::write(&preset, format!("url = {url:?}\n[headers]\nX-One = 'preset'\nX-Two = 'preset'")).unwrap();
    assert_doctor_cause(&format!("--agent {} --header x-two:option", preset.display()), "healthy", "");
    let first = log.lock().unwrap()[0].clone();
    assert_eq!([first.header("x-one"), first.header("x-two")], [Some("preset"), Some("option")]);
}

#[test]
fn usage_errors_do_not_print_tokens() {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
    let cases = [
        ("run --url ftp://hunter2@127.0.0.1", "must start with ws://"),
        ("run --url ws://hunter2@127.0.0.1:99999", "invalid port"),
        ("run --url ws://127.0.0.1:{port}", "give its command"),
        ("run --url ws://127.0.0.1:1 --header hunter2", "NAME: VALUE"),
        ("run --url http://127.0.0.1:1 --protocol control", "use a ws:// URL"),
        (&format!("run --url wss://127.0.0.1:1 --ca-cert {}", manifest.display()), "no certificate"),
        ("run --header a:hunter2 -- true", "need --url"),
        ("agent --listen 0.0.0.0:0", "expected a loopback address"),
    ];
    for (line, expected) in cases {
        let output = assert_cmd::Command::new(PROGRAM).args(split_arguments(line)).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
