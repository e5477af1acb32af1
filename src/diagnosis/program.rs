//! Diagnoses a program that cannot be found or started, by inspecting the file system.
//!
//! ENOENT has five causes: a missing program, working directory, interpreter or loader, or a CRLF shebang.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, BinaryFormat, Object, ReadCache};

use super::{Diagnosis, format_command_line};
use crate::os;
use crate::transport::CommandSpec;
use crate::verdict::Cause;

/// The install directories of version and package managers, relative to the home directory. `*` is a version.
const USER_DIRECTORIES: [&str; 12] = [
    ".local/bin",
    ".cargo/bin",
    ".bun/bin",
    ".volta/bin",
    ".npm-global/bin",
    ".asdf/shims",
    ".pyenv/shims",
    ".local/share/mise/shims",
    ".nvm/versions/node/*/bin",
    ".local/share/fnm/node-versions/*/installation/bin",
    "/opt/homebrew/bin",
    "/home/linuxbrew/.linuxbrew/bin",
];

/// Resolves the program of `command` to a path. Fails if an editor could not spawn it.
pub(crate) fn resolve_program(command: CommandSpec) -> Result<CommandSpec, Diagnosis> {
    if !command.cwd.is_dir() {
        let message = format!("the working directory {} does not exist", command.cwd.display());
        return Err(Diagnosis::new(
            Cause::BadCwd,
            message,
            "Start the agent in a directory that exists on its host.",
        ));
    }
    let program =
        find_program(&command.program, &command).ok_or_else(|| diagnose_missing_program(&command))?;
    // libc runs a file without a shebang through a shell, but editors' runtimes do not.
    let header = read_file_header(&program);
    if os::IS_UNIX && !header.is_empty() && !header.starts_with(b"#!") && !header.contains(&0) {
        let has_bom = header.starts_with(b"\xEF\xBB\xBF#!");
        let problem =
            if has_bom { "has a byte-order mark before its `#!`" } else { "is a script with no `#!` line" };
        let fix = "Start the file with a line such as #!/bin/sh, saved with LF line endings and no byte-order mark.";
        return Err(Diagnosis::new(Cause::Crlf, format!("{} {problem}", program.display()), fix));
    }
    Ok(CommandSpec { program: program.into(), ..command })
}

pub(crate) fn find_program(name: impl AsRef<OsStr>, command: &CommandSpec) -> Option<PathBuf> {
    os::find_program(name.as_ref(), command.find_variable("PATH"), &command.cwd)
}

fn diagnose_missing_program(command: &CommandSpec) -> Diagnosis {
    let name = command.program.to_string_lossy();
    let is_path = name.contains(std::path::is_separator);
    let directories: Vec<_> =
        command.find_variable("PATH").map(std::env::split_paths).into_iter().flatten().collect();
    let mut candidates =
        directories.iter().filter(|_| !is_path).chain([&command.cwd]).map(|directory| directory.join(&*name));
    if let Some(file) =
        candidates.find(|file| file.is_file() || is_path && file.exists()).filter(|_| !name.is_empty())
    {
        return diagnose_unusable_file(&file);
    }
    if let Some(diagnosis) =
        diagnose_quoting(&name, command).or_else(|| diagnose_outside_path(&name, "command", command))
    {
        return diagnosis;
    }
    let requested_path = command.cwd.join(&*name);
    let search_directories = if is_path {
        requested_path.parent().into_iter().map(Path::to_owned).collect()
    } else {
        directories.clone()
    };
    let file_name = requested_path.file_name().unwrap_or_default().to_string_lossy();
    let entries = search_directories.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
    let scored = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .map(|entry_name| (strsim::damerau_levenshtein(&entry_name, &file_name), entry_name));
    let fix = match scored.filter(|(distance, _)| (1..=2.min(file_name.len() / 3)).contains(distance)).min() {
        Some((_, closest_name)) => {
            format!("Did you mean `{closest_name}`? If not, install the program or give its full path.")
        }
        None => "Install the program, or give its full path.".to_owned(),
    };
    let problem = if is_path { "does not exist" } else { "is not on PATH" };
    Diagnosis::new(Cause::NotFound, format!("`{name}` {problem}"), fix)
}

fn diagnose_unusable_file(file: &Path) -> Diagnosis {
    let path = file.display();
    let (cause, message, fix) = match os::has_execute_bit(file) {
        _ if file.is_dir() => (
            Cause::NotExecutable,
            format!("{path} is a directory"),
            "Specify the path of the executable in that directory.".to_owned(),
        ),
        true if which::which(file).is_ok() => (
            Cause::NotFound,
            format!("{path} is not on PATH"),
            format!("Give its path: {}", format_command_line([file])),
        ),
        true => {
            let message = format!("{path} is not executable by this user, or is on a noexec mount");
            (
                Cause::NotExecutable,
                message,
                "Move it elsewhere, or start it through its interpreter.".to_owned(),
            )
        }
        false => (
            Cause::NotExecutable,
            format!("{path} has no execute bit"),
            format!("chmod +x {}", format_command_line([file])),
        ),
    };
    Diagnosis::new(cause, message, fix)
}

fn diagnose_quoting(name: &str, command: &CommandSpec) -> Option<Diagnosis> {
    let build_diagnosis = |message: &str, fix: String| Some(Diagnosis::new(Cause::Quoting, message, fix));
    if let Some(rest) = name.strip_prefix("~/").or(name.strip_prefix("$HOME/")) {
        let absolute_path = std::env::home_dir()?.join(rest);
        return build_diagnosis(
            "the path starts with `~` or `$HOME`, which only a shell expands",
            format!("Use the absolute path: {}", absolute_path.display()),
        );
    }
    let words = shlex::split(name).filter(|words| words != &[name]).unwrap_or_default();
    if words.first().is_some_and(|first| find_program(first, command).is_some()) {
        let fix = format!("Make {:?} the command, and {:?} its arguments.", words[0], &words[1..]);
        return build_diagnosis(
            "the command contains arguments or quotes, and is resolved as one program name",
            fix,
        );
    }
    let mut joined = OsString::from(name);
    command.args.iter().find_map(|argument| {
        joined.extend([OsStr::new(" "), argument]);
        let program_path = find_program(&joined, command)?;
        build_diagnosis(
            "the program's path was split at a space",
            format!("Quote it as one argument: {}", format_command_line([program_path])),
        )
    })
}

/// Searches for `name` in the terminal's PATH and in `USER_DIRECTORIES`, which the PATH of `command` may
/// lack.
fn find_outside_path(name: &str, command: &CommandSpec) -> Option<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let manager_directories = USER_DIRECTORIES.iter().flat_map(|pattern| match pattern.split_once("/*/") {
        Some((prefix, suffix)) => home
            .join(prefix)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path().join(suffix))
            .collect(),
        None => vec![home.join(pattern)],
    });
    let terminal_directories: Vec<_> =
        std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect();
    let search_path =
        std::env::join_paths(terminal_directories.into_iter().chain(manager_directories)).ok()?;
    which::which_in(name, Some(search_path), &command.cwd).ok()
}

/// Diagnoses a program that is installed outside the PATH of `command`. `role` is its role in the fix.
fn diagnose_outside_path(name: &str, role: &str, command: &CommandSpec) -> Option<Diagnosis> {
    let path = find_outside_path(name, command)?;
    let directory = path.parent()?.display();
    let fix = format!(
        "Use {} as the {role}, and put {directory} first in the PATH of the agent's env.",
        path.display()
    );
    let message = format!("`{name}` is in {directory}, which is not on the agent's PATH");
    Some(Diagnosis::new(Cause::GuiPath, message, fix))
}

fn read_file_header(program: &Path) -> Vec<u8> {
    let mut header = Vec::new();
    _ = File::open(program).and_then(|file| file.take(512).read_to_end(&mut header));
    header
}

/// Inspects the shebang or the binary format of a program that was found but failed to start.
pub(crate) fn inspect_program(command: &CommandSpec) -> Option<Diagnosis> {
    let program = Path::new(&command.program);
    match read_file_header(program).strip_prefix(b"#!") {
        Some(rest) => inspect_shebang(String::from_utf8_lossy(rest).split('\n').next()?, command),
        None => inspect_binary(program),
    }
}

fn inspect_shebang(line: &str, command: &CommandSpec) -> Option<Diagnosis> {
    let program = format_command_line([&command.program]);
    let diagnosis = if line.ends_with('\r') {
        Diagnosis::new(
            Cause::Crlf,
            "the script has CRLF line endings",
            format!("perl -pi -e 's/\\r$//' {program}"),
        )
    } else {
        let mut words = line.split_whitespace();
        let first = words.next()?;
        let interpreter = if first.ends_with("/env") {
            words.find(|word| !word.starts_with('-') && !word.contains('='))?
        } else {
            first
        };
        if find_program(interpreter, command).is_some() {
            return None;
        }
        let fix = match interpreter.contains('/') {
            true => {
                "Install it at that path, or reinstall the agent; a virtualenv that was moved has to be rebuilt."
            }
            false => "Install it, or add its directory to the PATH of the agent's env.",
        };
        diagnose_outside_path(interpreter, "interpreter", command).unwrap_or_else(|| {
            Diagnosis::new(
                Cause::NoInterpreter,
                format!("the script's interpreter `{interpreter}` is missing"),
                fix,
            )
        })
    };
    Some(diagnosis.with_evidence("first line", [format!("#!{}", line.escape_debug())]))
}

fn inspect_binary(program: &Path) -> Option<Diagnosis> {
    let data = ReadCache::new(File::open(program).ok()?);
    let binary = object::File::parse(&data).ok()?;
    let is_supported = match (binary.architecture(), std::env::consts::ARCH) {
        (Architecture::X86_64, "x86_64") | (Architecture::Aarch64, "aarch64") => true,
        (Architecture::X86_64, "aarch64") => os::IS_MACOS || os::IS_WINDOWS,
        (_, host) => !matches!(host, "x86_64" | "aarch64"),
    };
    if !is_supported
        || binary.format() != BinaryFormat::native_object()
            && !(os::IS_WINDOWS && binary.format() == BinaryFormat::Pe)
    {
        let host = format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH);
        let message = format!(
            "the program is built for {:?} ({:?}), and the host is {host}",
            binary.architecture(),
            binary.format()
        );
        return Some(Diagnosis::new(Cause::Arch, message, format!("Install the build for {host}.")));
    }
    let elf = ElfFile64::<object::Endianness, _>::parse(&data).ok()?;
    let loader = elf
        .elf_program_headers()
        .iter()
        .find_map(|header| header.interpreter(elf.endian(), &data).ok()?)?;
    let loader = String::from_utf8_lossy(loader);
    let fix = "Install the build for this system's C library (glibc or musl), or a static one.";
    (!Path::new(&*loader).exists()).then(|| {
        Diagnosis::new(Cause::SystemLibs, format!("the program's dynamic loader {loader} is missing"), fix)
    })
}

/// Reads `engines.node` from the `package.json` of the program or script in `command`.
pub(crate) fn read_node_range(command: &CommandSpec) -> Option<String> {
    let scripts = [&command.program]
        .into_iter()
        .chain(&command.args)
        .filter_map(|argument| dunce::canonicalize(command.cwd.join(argument)).ok());
    scripts.into_iter().find_map(|script| {
        let manifest =
            script.ancestors().find_map(|directory| std::fs::read(directory.join("package.json")).ok())?;
        Some(
            serde_json::from_slice::<serde_json::Value>(&manifest).ok()?["engines"]["node"]
                .as_str()?
                .to_owned(),
        )
    })
}
