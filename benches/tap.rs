//! Measures the round-trip latency that `tap` adds: `cargo bench --bench tap`.
//!
//! `cat` is the stub agent. Measurements with and without `tap` alternate, so both run under the same system load.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

const BATCH_COUNT: usize = 20;
const ROUND_TRIPS_PER_BATCH: usize = 500;

struct EchoProcess {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl EchoProcess {
    fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { replies: BufReader::new(child.stdout.take().expect("stdout is piped")), child })
    }

    fn measure_round_trip(&mut self, line: &str) -> io::Result<Duration> {
        let mut reply = String::with_capacity(line.len());
        let start = Instant::now();
        self.child.stdin.as_mut().expect("stdin is piped").write_all(line.as_bytes())?;
        self.replies.read_line(&mut reply)?;
        let time = start.elapsed();
        assert_eq!(reply, line);
        Ok(time)
    }
}

fn main() -> io::Result<()> {
    let directory = std::env::temp_dir().join(format!("acp-bench-{}", std::process::id()));
    let mut tap = Command::new(env!("CARGO_BIN_EXE_acp-conform"));
    tap.args(["tap", "--record"]).arg(directory.join("acp.jsonl")).args(["--", "cat"]);
    let mut echoes = [EchoProcess::start(&mut Command::new("cat"))?, EchoProcess::start(&mut tap)?];

    println!("| message | direct | through `tap` | added | added at the 99th percentile |");
    for bytes in [200, 4000, 32_000] {
        let text = "some \\\"text\\\" to a line\\n".repeat(bytes / 25);
        let line =
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"_echo","params":{{"text":"{text}"}}}}"#) + "\n";
        let mut latencies = [Vec::new(), Vec::new()];
        for _ in 0..BATCH_COUNT {
            for (echo, latencies) in echoes.iter_mut().zip(&mut latencies) {
                for _ in 0..ROUND_TRIPS_PER_BATCH {
                    latencies.push(echo.measure_round_trip(&line)?);
                }
            }
        }
        for samples in &mut latencies {
            samples.sort();
        }
        let compute_percentile_ms = |percent: usize| {
            latencies.each_ref().map(|samples| samples[samples.len() * percent / 100].as_secs_f64() * 1e3)
        };
        let [direct, tapped] = compute_percentile_ms(50);
        let [direct_p99, tapped_p99] = compute_percentile_ms(99);
        let added = tapped - direct;
        let added_p99 = tapped_p99 - direct_p99;
        println!("| {bytes} bytes | {direct:.3} ms | {tapped:.3} ms | {added:.3} ms | {added_p99:.3} ms |");
    }
    for echo in &mut echoes {
        echo.child.wait()?;
    }
    std::fs::remove_dir_all(directory)
}
