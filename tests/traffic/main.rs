//! Tests with real client and agent traffic: `tap`, `check`, the reference agent's slash commands, and editor
//! profiles.

#[path = "../support/mod.rs"]
mod support;

mod check;
mod editors;
#[cfg(unix)]
mod secrets;
#[cfg(unix)]
mod tap;
