//! Child processes that are killed when their handle is dropped or the agent exits.

use std::io;

use tokio::process::{Child, Command};

/// The process group of a child and its descendants. Dropping it kills all of them.
///
/// The group leader is a shell that kills the group when its stdin closes, which also happens if the agent is
/// killed. On platforms without process groups, only the [`Child`] is killed, when it is dropped.
pub struct ProcessGroup {
    leader: Option<Child>,
}

impl ProcessGroup {
    #[cfg(unix)]
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        use std::process::Stdio;

        let leader = Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group_id = leader.id().and_then(|id| i32::try_from(id).ok()).ok_or(io::ErrorKind::NotFound)?;
        let child = command.process_group(group_id).kill_on_drop(true).spawn()?;
        Ok((Self { leader: Some(leader) }, child))
    }

    #[cfg(not(unix))]
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        Ok((Self { leader: None }, command.kill_on_drop(true).spawn()?))
    }

    /// Kills the process group, and waits for the leader to exit.
    pub async fn kill(&mut self) {
        if let Some(leader) = &mut self.leader {
            // `Child::wait` closes the leader's stdin first, which triggers the kill.
            let _ = leader.wait().await;
        }
    }
}
