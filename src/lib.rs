//! A conformance harness for the Agent Client Protocol.
//!
//! It launches an agent, emulates its editor and its language model, and checks every message against the
//! specification.
//!
//! - [`Suite`] runs the built-in scenarios, and your own, as a project's tests. Start there.
//! - [`scenario`](mod@scenario) is the API for writing scenarios.
//! - [`runner::Options`] configures a run, and [`report`] defines its result.
//! - The [`judge`] turns a [`transcript`] into findings.
//!
//! Modules that are hidden from this documentation are public only for the binary and its tests, and may
//! change.

// Without the program, some of the code that it shares with the library has no caller.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// Lets the built-in scenarios import `acp_conform`, as users' scenarios do.
extern crate self as acp_conform;

#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
#[doc(hidden)]
pub mod control;
mod diagnosis;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod helper;
pub mod judge;
mod launch;
#[doc(hidden)]
pub mod mcp_probe;
#[doc(hidden)]
pub mod model;
mod os;
mod protocol;
#[doc(hidden)]
pub mod reference;
mod regression;
pub mod report;
pub mod runner;
pub mod scenario;
#[doc(hidden)]
#[path = "../scenarios/mod.rs"]
pub mod scenarios;
#[doc(hidden)]
pub mod schema;
mod secrets;
mod suite;
#[cfg(feature = "cli")]
mod tap;
pub mod transcript;
mod transport;
mod util;
mod verdict;

pub use protocol::{Feature, MessageKind, Protocol, Transport};
pub use suite::Suite;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryManual;
