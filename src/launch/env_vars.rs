//! Builds the agent's environment variables: toolchain settings are kept, and the user's secrets and history
//! are excluded.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::secrets::{PLANTED_KEY, is_secret_name};

pub type EnvVars = BTreeMap<OsString, OsString>;

/// The variables that are forwarded unchanged. `*` is a wildcard. `docs/agents.md` has the same list.
const FORWARDED_VARIABLES: &[&str] = &[
    "PATH",
    "PATHEXT",
    "SHELL",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_*",
    "TZ",
    "TERM",
    "SYSTEMROOT",
    "COMSPEC",
    "WINDIR",
    "LD_LIBRARY_PATH",
    "DYLD_*",
    "NIX_*",
    "SSL_CERT_*",
    "*_CA_BUNDLE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NODE_*",
    "NPM_CONFIG_*",
    "NVM_*",
    "FNM_*",
    "VOLTA_*",
    "COREPACK_*",
    "PNPM_*",
    "BUN_*",
    "DENO_*",
    "PYTHON*",
    "PYENV_*",
    "PIP_*",
    "UV_*",
    "VIRTUAL_ENV",
    "CONDA_*",
    "CARGO_*",
    "RUST*",
    "GOPATH",
    "GOROOT",
    "GOCACHE",
    "GOMODCACHE",
    "GOFLAGS",
    "GOPROXY",
    "GOPRIVATE",
    "GOSUMDB",
    "GONOSUMDB",
    "GOTOOLCHAIN",
    "JAVA_HOME",
    "DOTNET_ROOT",
    "ASDF_*",
    "MISE_*",
    "DOCKER_*",
];

/// Toolchain variables and their default paths under the user's home, so that a scratch home reuses caches
/// and settings.
const HOME_TOOLCHAIN_PATHS: &[(&str, &str)] = &[
    ("npm_config_cache", ".npm"),
    ("npm_config_userconfig", ".npmrc"),
    ("VOLTA_HOME", ".volta"),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("PYENV_ROOT", ".pyenv"),
    ("PYTHONUSERBASE", ".local"),
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("GOPATH", "go"),
    ("GOCACHE", "Library/Caches/go-build"),
    ("PIP_CONFIG_FILE", "Library/Application Support/pip/pip.conf"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("DOCKER_CONFIG", ".docker"),
];

/// Toolchain variables and their default paths under an XDG base directory.
const XDG_TOOLCHAIN_PATHS: &[(&str, &str, &str)] = &[
    ("UV_CACHE_DIR", "XDG_CACHE_HOME", "uv"),
    ("UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", "uv/python"),
    ("UV_TOOL_DIR", "XDG_DATA_HOME", "uv/tools"),
    ("GOENV", "XDG_CONFIG_HOME", "go/env"),
    ("PIP_CONFIG_FILE", "XDG_CONFIG_HOME", "pip/pip.conf"),
    ("COREPACK_HOME", "XDG_CACHE_HOME", "node/corepack"),
    ("DENO_DIR", "XDG_CACHE_HOME", "deno"),
    ("GOCACHE", "XDG_CACHE_HOME", "go-build"),
    ("MISE_DATA_DIR", "XDG_DATA_HOME", "mise"),
    ("MISE_CONFIG_DIR", "XDG_CONFIG_HOME", "mise"),
    ("MISE_STATE_DIR", "XDG_STATE_HOME", "mise"),
];

/// These files are copied, since selecting them with a variable would override a project's own settings.
const COPIED_CONFIG_FILES: [&str; 3] = [".tool-versions", ".asdfrc", ".config/uv/uv.toml"];

/// The variables for home directories, each with its path relative to the scratch home.
pub const HOME_VARIABLES: &[(&str, &str)] = &[
    ("HOME", ""),
    ("USERPROFILE", ""),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("APPDATA", "AppData/Roaming"),
    ("LOCALAPPDATA", "AppData/Local"),
    ("TMPDIR", "tmp"),
    ("TEMP", "tmp"),
    ("TMP", "tmp"),
];

/// Filters `user_env` to the toolchain variables, and sets `HOME_VARIABLES` to paths under `home`.
pub fn build_scratch_env(user_env: &EnvVars, home: &Path) -> EnvVars {
    let is_forwarded = |name: &OsString| {
        name.to_str().is_some_and(|name| {
            is_toolchain_variable(name) && !is_secret_name(name) && !name.ends_with("_ENV_FILE")
        })
    };
    let mut environment: EnvVars =
        user_env.clone().into_iter().filter(|(name, _)| is_forwarded(name)).collect();

    let get_user_path = |name: &str| user_env.get(&OsString::from(name)).map(PathBuf::from);
    if let Some(user_home) = get_user_path("HOME").or_else(|| get_user_path("USERPROFILE")) {
        let resolve_xdg_base = |base| {
            get_user_path(base).or_else(|| {
                HOME_VARIABLES.iter().find(|(name, _)| *name == base).map(|(_, path)| user_home.join(path))
            })
        };
        let under_home = HOME_TOOLCHAIN_PATHS.iter().map(|&(name, path)| (name, user_home.join(path)));
        let under_xdg = XDG_TOOLCHAIN_PATHS
            .iter()
            .filter_map(|&(name, base, path)| Some((name, resolve_xdg_base(base)?.join(path))));
        for (name, path) in under_home.chain(under_xdg).filter(|(_, path)| path.exists()) {
            if !environment.keys().any(|existing_name| existing_name.eq_ignore_ascii_case(name)) {
                environment.insert(name.into(), path.into());
            }
        }
    }
    let join_home = |path: &str| if path.is_empty() { home.to_owned() } else { home.join(path) };
    environment.extend(HOME_VARIABLES.iter().map(|(name, path)| (name.into(), join_home(path).into())));

    // Requests to the scripted model on loopback must bypass any proxy.
    let no_proxy_suffix = get_user_path("NO_PROXY")
        .or_else(|| get_user_path("no_proxy"))
        .map_or(String::new(), |hosts| format!(",{}", hosts.display()));
    environment.extend(
        ["NO_PROXY", "no_proxy"]
            .map(|name| (name.into(), format!("127.0.0.1,localhost{no_proxy_suffix}").into())),
    );
    environment.insert("NO_BROWSER".into(), "1".into());
    environment
}

/// Copies each of the user's `COPIED_CONFIG_FILES` that exists into `home`.
pub fn copy_toolchain_config(home: &Path) -> std::io::Result<()> {
    let user_home = std::env::home_dir().unwrap_or_default();
    for file in COPIED_CONFIG_FILES.iter().filter(|file| user_home.join(file).is_file()) {
        let destination = home.join(file);
        std::fs::create_dir_all(destination.parent().unwrap_or(home))?;
        std::fs::copy(user_home.join(file), destination)?;
    }
    Ok(())
}

/// The variables that configure the providers' SDKs for the scripted model at `url`.
pub fn list_model_variables(url: &str) -> impl Iterator<Item = (OsString, OsString)> {
    let base_urls = [
        ("OPENAI_BASE_URL", format!("{url}/v1")),
        ("ANTHROPIC_BASE_URL", url.into()),
        ("GOOGLE_GEMINI_BASE_URL", url.into()),
        // LiteLLM appends `models/NAME:METHOD` to this, with no API version.
        ("GEMINI_API_BASE", format!("{url}/v1beta")),
    ];
    let keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"]
        .map(|name| (name, PLANTED_KEY.to_owned()));
    base_urls.into_iter().chain(keys).map(|(name, value)| (name.into(), value.into()))
}

fn is_toolchain_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    FORWARDED_VARIABLES.iter().any(|pattern| match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(prefix), _) => name.starts_with(prefix),
        (_, Some(suffix)) => name.ends_with(suffix),
        _ => name == *pattern,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_gemini_variables_for_litellm_and_the_vercel_sdk() {
        let variables: EnvVars = list_model_variables("http://127.0.0.1:1").collect();
        assert_eq!(variables[&OsString::from("GEMINI_API_BASE")], "http://127.0.0.1:1/v1beta");
        assert_eq!(variables[&OsString::from("GOOGLE_GENERATIVE_AI_API_KEY")], PLANTED_KEY);
    }

    #[test]
    fn removes_secrets_and_keeps_toolchain_caches() {
        let user_home = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(user_home.path().join(".cache/uv")).unwrap();
        let user_env = [
            ("PATH", "/bin"),
            ("OPENAI_API_KEY", "k"),
            ("CARGO_REGISTRY_TOKEN", "t"),
            ("HOME", user_home.path().to_str().unwrap()),
        ];
        let environment = build_scratch_env(
            &user_env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            Path::new("/scratch"),
        );
        let get_path = |name: &str| environment.get(&OsString::from(name)).map(PathBuf::from);

        assert_eq!((get_path("OPENAI_API_KEY"), get_path("CARGO_REGISTRY_TOKEN")), (None, None));
        assert_eq!(
            (get_path("PATH"), get_path("XDG_CACHE_HOME")),
            (Some("/bin".into()), Some("/scratch/.cache".into()))
        );
        assert_eq!(get_path("UV_CACHE_DIR"), Some(user_home.path().join(".cache/uv")));
    }
}
