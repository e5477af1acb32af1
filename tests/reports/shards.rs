//! `--shard` and `merge`.

use super::*;

/// Clears the fields of `report` that vary between runs.
fn normalize_report(mut report: Value) -> Value {
    (report["date"], report["ms"]) = Default::default();
    for (list, field) in [("scenarios", "ms"), ("findings", "frames")] {
        for item in report[list].as_array_mut().unwrap().iter_mut() {
            item[field] = Value::Null;
        }
    }
    report
}

fn build_shard_report(shard: &str) -> Value {
    let mut report = build_report_with_rules(&[(STOP_REASON, "passed")]);
    report["scope"]["shard"] = json!(shard);
    report
}

#[test]
fn merged_shards_equal_an_unsharded_run() {
    let directory = TestDirectory::new();
    let run = |status, options: &str| {
        directory.run(
            status,
            &format!("run --filter cancel_mid --filter cancel_before --filter plans:: {options} FAULTY"),
        )
    };
    run(1, "--report json=whole.json");
    assert_contains(&run(1, "--shard 1/3 --report json=1.json"), "in shard 1/3 of a filtered run");
    run(1, "--shard 2/3 --report json=2.json");
    run(0, "--shard 3/3 --report json=3.json");
    directory.run(1, "merge 3.json 2.json 1.json --report json=merged.json");
    assert_eq!(
        normalize_report(directory.read_json("merged.json")),
        normalize_report(directory.read_json("whole.json"))
    );
    assert_eq!(directory.read_json("merged.json")["findings"][0]["count"], 2);
    assert_eq!(directory.read_json("3.json")["scenarios"].as_array().unwrap().len(), 2);
}

#[test]
fn missing_shard_makes_the_report_incomplete() {
    let directory = TestDirectory::new();
    directory.write("1.json", build_shard_report("1/3")).write("3.json", build_shard_report("3/3"));
    assert_contains(
        &directory.run(3, "merge 1.json 3.json --report json=all.json"),
        "missing the report of shard 2/3",
    );
    assert_eq!(directory.read_json("all.json")["reason"], "missing-shard");
    assert_contains(&directory.run(3, "merge 1.json"), "incomplete (missing-shard)");
}

#[test]
fn only_shards_of_one_run_are_merged() {
    let directory = TestDirectory::new();
    directory.write("1.json", build_shard_report("1/2"));
    let merge = |status, pointer, value: Value| {
        let mut other = build_shard_report("2/2");
        *other.pointer_mut(pointer).unwrap() = value;
        directory.write("2.json", other).run(status, "merge 1.json 2.json")
    };
    let error_cases = [
        ("/agent/name", json!("other"), "different agents, with the names"),
        ("/agent/version", json!("9"), "different agents, with the versions `0.1.0` and `9`"),
        ("/agent/command/1", json!("other"), "different agents, with the commands"),
        ("/scope/model", json!("none"), "different runs, with the models"),
        ("/scope/shard", json!("2/3"), "numbers of shards `2` and `3`"),
        ("/scope/shard", json!("1/2"), "both are shard 1/2"),
        ("/scope/shard", json!(null), "2.json was not run with --shard"),
    ];
    for (pointer, value, expected_error) in error_cases {
        assert_contains(&merge(2, pointer, value), expected_error);
    }
    merge(0, "/agent/command/0", json!("/on/another/machine/acp-conform"));
    merge(0, "/agent/name", json!(null));
}
