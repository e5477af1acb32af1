//! The import order: a top-level module imports only modules in earlier rows of `LAYERS`.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// `docs/architecture.md` shows the same order.
const LAYERS: &[&[&str]] = &[
    &["os"],
    &["util"],
    &["protocol"],
    &["schema"],
    &["secrets"],
    &["transcript"],
    &["judge"],
    &["verdict"],
    &["transport", "model", "mcp_probe"],
    &["client"],
    &["diagnosis"],
    &["launch"],
    &["scenario"],
    &["control", "fuzz", "regression", "report"],
    &["scenarios"],
    &["runner", "doctor", "check", "tap", "reference"],
    &["helper"],
    &["suite", "cli"],
];

/// Modules that may import less than their row allows, each with the last module that it may import.
const CEILINGS: [(&str, &str); 7] = [
    ("transport", "transcript"),
    ("model", "transcript"),
    ("mcp_probe", "protocol"),
    ("regression", "verdict"),
    ("report", "verdict"),
    ("tap", "transport"),
    // The reference agent shares no protocol code with the judge.
    ("reference", "os"),
];

fn find_layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| list_source_files(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().filter(|extension| *extension == "rs").map(|_| path.to_owned()))
        }
    }
}

/// Returns the first segment of each path in `source` that starts at the crate root, outside comments.
fn list_imports(source: &str) -> Vec<String> {
    let code = Regex::new("//.*").unwrap().replace_all(source, "");
    let paths = Regex::new(r"\b(?:crate|acp_conform)::(\w+|\{[^;]*\})").unwrap();
    let nested = Regex::new(r"::(\{[^}]*\}|\w+)").unwrap();
    let mut imports = Vec::new();
    for path in paths.captures_iter(&code) {
        let names = nested.replace_all(&path[1], "");
        imports.extend(
            names.split([',', '{', '}']).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned),
        );
    }
    imports
}

#[test]
fn grouped_and_inline_paths_are_found() {
    let source = "use crate::{a::{x, y}, b::z,\n c}; // crate::comment\nfn f() { crate::d::g(); }";
    assert_eq!(list_imports(source), ["a", "b", "c", "d"]);
}

#[test]
fn modules_import_only_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = std::fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path());
    let mut violations = Vec::new();
    for path in entries.chain([root.join("scenarios")]) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if matches!(module, "lib" | "main") {
            continue;
        }
        let layer = find_layer(module).unwrap_or_else(|| panic!("add the module `{module}` to LAYERS"));
        let ceiling =
            CEILINGS.iter().find(|(name, _)| *name == module).and_then(|(_, last)| find_layer(last));
        let first_forbidden = ceiling.map_or(layer, |ceiling| ceiling + 1);
        for file in list_source_files(&path) {
            for import in list_imports(&std::fs::read_to_string(&file).unwrap()) {
                if import != module && find_layer(&import).is_some_and(|layer| layer >= first_forbidden) {
                    violations.push(format!("{} imports `{import}`", file.display()));
                }
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
