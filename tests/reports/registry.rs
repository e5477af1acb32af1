//! Tests `--agent agent.json` with npx and uvx stubs that print their arguments and environment.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn run_registry_entry(status: i32, distribution: Value, options: &str) -> String {
    let directory = TestDirectory::new();
    for runner in ["npx", "uvx"] {
        let stub_script =
            format!("#!/bin/sh\necho \"{runner} $* [$MODE] [$GEMINI_CLI_TRUST_WORKSPACE]\" >&2\nexit 1");
        std::fs::set_permissions(
            directory.write(runner, stub_script).path(runner),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    let entry = json!({"id": "mine", "name": "Mine", "version": "1.0.0", "distribution": distribution});
    let path = directory.path("").display().to_string();
    directory
        .write("agent.json", format!("{entry:#}"))
        .run(status, &format!("run --agent agent.json --env PATH={path}{options}"))
}

#[test]
fn npx_and_uvx_entries_start_with_their_arguments_and_variables() {
    let package = json!({"package": "@us/mine@1.0.0", "args": ["--acp"], "env": {"MODE": "on"}});
    assert_contains(
        &run_registry_entry(3, json!({"npx": package, "binary": {}}), ""),
        "npx --yes @us/mine@1.0.0 --acp [on] []",
    );
    assert_contains(
        &run_registry_entry(3, json!({"uvx": {"package": "mine==1.0.0"}}), ""),
        "uvx mine==1.0.0 [] []",
    );
}

#[test]
fn known_package_uses_the_scripted_model_unless_model_is_live() {
    let gemini = json!({"npx": {"package": "@google/gemini-cli@1.0.0", "env": {"MODE": "on"}}});
    assert_contains(&run_registry_entry(3, gemini.clone(), ""), "[on] [true]");
    assert_contains(&run_registry_entry(3, gemini, " --model live"), "[on] []");
}

#[test]
fn binary_entry_uses_the_environment_of_the_host_platform() {
    let platform = format!("{}-{}", std::env::consts::OS.replace("macos", "darwin"), std::env::consts::ARCH);
    let build_target =
        |mode| json!({"archive": "https://a.invalid/a.zip", "cmd": "./a", "env": {"MODE": mode}});
    let mut binaries =
        json!({"windows-x86_64": build_target("windows"), format!("{platform}-musl"): build_target("musl")});
    assert_contains(&run_registry_entry(3, json!({"binary": binaries}), " -- uvx own"), "uvx own [musl]");
    binaries[platform] = build_target("host");
    assert_contains(
        &run_registry_entry(3, json!({"binary": binaries}), " --model live -- uvx own"),
        "uvx own [host]",
    );
}

#[test]
fn unlaunchable_entry_reports_the_reason() {
    assert_contains(&run_registry_entry(2, json!({"binary": {}}), ""), "give its command after --");
    assert_contains(&run_registry_entry(3, json!({"binary": {}}), " -- uvx own"), "uvx own [] []");
    assert_contains(&run_registry_entry(2, json!({"npm": {}}), ""), "line 6: unknown field `npm`");
    assert_contains(
        &run_registry_entry(2, json!({"npx": {"package": "--help"}}), ""),
        "line 7: `package` is not",
    );
}
